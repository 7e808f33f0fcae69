"""One look at a node: a few cheap files each time, and all of its facts only when one of those changes."""

from collections.abc import Iterator
from random import Random
from typing import cast

from trainready.facts.host import HostFacts, Nic
from trainready.facts.logged import hardware_events
from trainready.facts.watch import Rise, WatchFacts
from trainready.probe.bonds import NET
from trainready.probe.counters import read_counters
from trainready.probe.files import Files
from trainready.probe.host import probe_host
from trainready.probe.kernel_log import worth_keeping
from trainready.probe.machine import Machine
from trainready.probe.pci import DEVICES
from trainready.probe.rdma import CLASS
from trainready.probe.watch.harmless import Harmless
from trainready.probe.watch.history import LinkHistory
from trainready.probe.watch.pacing import Pacing

LOOK_SECONDS = 1.0
COUNTER_SECONDS = 30.0
JITTER = 0.2
KEPT_RECORDS = 256


def jittered(seconds: float, random: Random) -> float:
    """About that long. Timers that fire together on every node of a job would stall its collectives."""
    return seconds * random.uniform(1 - JITTER, 1 + JITTER)


class Watcher:
    def __init__(self, machine: Machine, root: str, random: Random) -> None:
        self._machine, self._root, self._random = Harmless(machine), root, random
        self._files, self._new_records = Files(machine, root), machine.follow_kernel_log()
        self._host: HostFacts | None = None
        self._glance: list[object] = []
        self._counters_at = 0.0
        self._links: dict[str, LinkHistory] = {}
        self._pacing = Pacing()
        self._reported: dict[str, object] | None = None
        self._changed: float | None = None

    @property
    def holds_back(self) -> bool:
        """Whether it has seen a change that it is yet to report."""
        return self._changed is not None

    def look(self, now: float) -> WatchFacts | None:
        """The facts to print, at the start and after a change. `now` is Unix time."""
        logged = self._read_kernel_log()
        if self._host is None or logged or self._at_a_glance(self._host) != self._glance:
            self._read_host(now)
        elif not now < self._counters_at < now + 2 * COUNTER_SECONDS:  # The clock may have been set back.
            self._add_counters({nic.key: read_counters(self._files, nic) for nic in self._nics()}, now)
        elif not self.holds_back:
            return None
        return self._report(now)

    def _nics(self) -> tuple[Nic, ...]:
        return (self._host and self._host.nics) or ()

    def _read_kernel_log(self) -> bool:
        kept, found = self._machine.records, False
        for record in self._new_records():
            if kind := worth_keeping(record):
                kept.pop(kind, None)
                kept[kind], found = record, True
                if len(kept) > KEPT_RECORDS:
                    del kept[next(iter(kept))]
        return found

    def _at_a_glance(self, host: HostFacts) -> list[object]:
        return [self._files.names(CLASS), *map(self._files.raw, _telling_files(host))]

    def _read_host(self, now: float) -> None:
        # The glance comes first, so that a change during the reading is seen by the next look.
        self._glance = self._at_a_glance(self._host) if self._host else []
        machine = cast(Machine, self._machine)
        self._host = probe_host(machine, root=self._root, window=0, kubelet_root="", nvml_timeout=1)
        self._add_counters({nic.key: nic.counters for nic in self._nics()}, now)

    def _add_counters(self, readings: dict[str, dict[str, int]], now: float) -> None:
        self._links = {key: self._links.get(key) or LinkHistory(key) for key in readings}
        for key, counters in readings.items():
            self._links[key].add(counters, now)
        self._counters_at = now + jittered(COUNTER_SECONDS, self._random)

    def _report(self, now: float) -> WatchFacts | None:
        assert self._host
        rises = [rise for link in self._links.values() for rise in link.rises(now)]
        parts, before = _parts(self._host, rises), self._reported
        if before is not None:
            changed = [part for part in parts.keys() | before.keys() if _differs(part, before, parts)]
            self._changed = (self._changed or now) if changed else None
            if not any(self._pacing.allows(part, now) for part in changed):
                return None
            for part in changed:
                self._pacing.reported(part, now)
        facts = WatchFacts(probe="watch", changed=self._changed, host=self._host, rises=tuple(rises))
        self._reported, self._changed = parts, None
        return facts


def _telling_files(host: HostFacts) -> Iterator[str]:
    """The files that change when a GPU leaves the bus, or a link goes up or down."""
    for gpu in host.gpus:
        yield f"{DEVICES}/{gpu.address}/vendor"
    for nic in host.nics or ():
        if not nic.manages_nvswitch:
            for port in [link.port for link in nic.links if link.port] or [nic.port]:
                yield f"{CLASS}/{nic.name}/ports/{port}/state"
            yield f"{CLASS}/{nic.name}/ports/{nic.ports[0]}/rate"
            yield from (f"{NET}/{link.interface}/operstate" for link in nic.links if nic.bond)


def _parts(host: HostFacts, rises: list[Rise]) -> dict[str, object]:
    """The state of each part whose change is worth a report."""
    parts: dict[str, object] = {f"gpu {gpu.address}": True for gpu in host.gpus}
    for nic in host.nics or ():
        parts[f"link {nic.key}"] = nic.up, nic.up and nic.gbps, nic.links_up
    parts |= {f"event {name}": seconds for name, seconds in hardware_events(host).items()}
    return parts | {f"event {rise.nic} {rise.counter}": rise.time for rise in rises}


def _differs(part: str, before: dict[str, object], after: dict[str, object]) -> bool:
    """Whether the part has changed. An event that is forgotten is no news."""
    return before.get(part) != after.get(part) and (part in after or not part.startswith("event "))
