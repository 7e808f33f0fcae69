"""Which switch and port each cable goes to. See docs/fabric.md."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from trainready.facts.cables import LLDP_WAIT, MAX_CABLES, Asked, Cable, Neighbor, SwitchSide
from trainready.facts.host import Nic
from trainready.facts.network.planes import is_smi
from trainready.parsers.network import neighbors as replies
from trainready.probe.bonds import NET
from trainready.probe.fabric import NotSent
from trainready.probe.files import Files
from trainready.probe.rdma import CLASS

_QUERY_SECONDS = 1
"""The time for InfiniBand queries that the window does not cover. A switch that answers needs far less."""


@dataclass(frozen=True)
class _Port:
    """A link that is up."""

    cable: Cable
    nic: Nic
    changes: int
    interface: str | None = None
    """Where an Ethernet link's LLDP frames arrive."""
    management: tuple[str, int] = ("", 0)
    """The device and port for an InfiniBand link's queries."""


def _ethernet_ports(files: Files, nic: Nic, cable: Cable) -> Iterator[_Port]:
    links = [(link.interface, link.port) for link in nic.links if link.up]
    for interface, plane in links if nic.links else [(nic.interface, None)] * bool(nic.up):
        if interface:
            one = cable.replace(plane=plane, member=interface if nic.bond else None)
            yield _Port(one, nic, files.count(f"{NET}/{interface}/carrier_changes") or 0, interface)


def _infiniband_ports(files: Files, nic: Nic, cable: Cable) -> Iterator[_Port]:
    # A ConnectX-8 with planes takes queries only on its smi device, which has a port for each plane.
    smi = next(filter(is_smi, files.names(f"{CLASS}/{nic.name}/device/infiniband") or ()), None)
    numbers = [link.port for link in nic.links if link.port] or [nic.port]
    changes = sum(files.count(f"{CLASS}/{nic.name}/ports/{n}/counters/link_downed") or 0 for n in numbers)
    if smi:
        numbers = [int(name) for name in files.names(f"{CLASS}/{smi}/ports") or () if name.isdecimal()]
    for number in numbers:
        # A directed route needs no subnet manager, so a port in the state INIT answers too.
        if files.match(f"{CLASS}/{smi or nic.name}/ports/{number}/phys_state", r"^\d: (LinkUp)$"):
            one = cable.replace(plane=number if len(numbers) > 1 else None)
            yield _Port(one, nic, changes, management=(smi or nic.name, number))


def _ports(files: Files, nics: Iterable[Nic]) -> list[_Port]:
    readers = {"Ethernet": _ethernet_ports, "InfiniBand": _infiniband_ports}
    ports = (
        port
        for nic in nics
        if not nic.manages_nvswitch and (read := readers.get(nic.link_layer or ""))
        for port in read(files, nic, Cable(nic=nic.name, address=nic.address))
    )
    return list(ports)[:MAX_CABLES]


def _within(seconds: float, ports: Iterable[_Port]) -> Iterator[_Port]:
    """The ports for which there is time. The next probe asks the rest."""
    deadline = time.monotonic() + seconds
    return (port for port in ports if time.monotonic() < deadline)


def _answered(port: _Port, neighbor: Neighbor | None) -> Cable:
    return port.cable.replace(neighbor=neighbor, changes=port.changes, silent=not neighbor)


class Discovery:
    """Asks the ports that are due, in the background, while the probe watches its counters."""

    def __init__(self, files: Files, nics: Sequence[Nic], asked: Asked, boot_id: str | None, window: float):
        self._fabric, self._ports = files.machine.fabric(), _ports(files, nics)
        self._asked = asked if asked.boot_id == boot_id else Asked(patient=True)
        # Where most NICs are InfiniBand, Ethernet is for storage or management, and worth no wait.
        layers = Counter(nic.link_layer for nic in nics if not nic.manages_nvswitch)
        waits = self._asked.patient and layers["Ethernet"] >= layers["InfiniBand"]
        self._seconds = max(window, LLDP_WAIT * waits)
        due = [
            port
            for port in self._ports
            if port.cable.key not in self._asked.silent
            and port.changes != self._asked.changes.get(port.cable.key)
        ]
        self._threads = ThreadPoolExecutor(2)
        self._answers = [
            self._threads.submit(self._query, [port for port in due if not port.interface]),
            self._threads.submit(self._listen, [port for port in due if port.interface]),
        ]

    def finish(self, nics: Sequence[Nic]) -> tuple[Cable, ...]:
        """The ports that were asked. `nics` show which counters rose, and so which links are bad."""
        self._threads.shutdown()
        cables = {cable.key: cable for answer in self._answers for cable in answer.result()}
        closed = {*self._asked.silent, *self._asked.side_silent, *(k for k in cables if cables[k].silent)}
        # A link's rate changes only as it trains, and a storage NIC may be slower for good.
        slow = (nic for nic in nics if _lags(nic, nics) and any(c.nic == nic.name for c in cables.values()))
        bad = {*self._asked.bad, *(nic.name for nic in (*slow, *(nic for nic in nics if nic.risen)))}
        ports = (
            p for p in self._ports if p.nic.name in bad and not p.interface and p.cable.key not in closed
        )
        for port in _within(_QUERY_SECONDS, ports):
            side = self._side(*port.management)
            unanswered = side is None or side.errors is None
            cable = cables.get(port.cable.key, port.cable)
            cables[cable.key] = cable.replace(side=side, side_silent=unanswered)
        return tuple(cables.values())

    def _query(self, ports: list[_Port]) -> list[Cable]:
        return list(filter(None, map(self._ask, _within(max(self._seconds, _QUERY_SECONDS), ports))))

    def _ask(self, port: _Port) -> Cable | None:
        found = name = None
        try:
            if found := replies.switch_of(self._fabric.attribute(*port.management, replies.NODE_INFO)):
                name = replies.switch_name(self._fabric.attribute(*port.management, replies.NODE_DESCRIPTION))
        except NotSent:
            return None  # The fabric has not refused, so the next probe asks again.
        except OSError:
            pass
        return _answered(port, Neighbor(id=found[0], name=name, port=str(found[1])) if found else None)

    def _side(self, device: str, number: int) -> SwitchSide | None:
        side, ask = None, self._fabric.attribute
        with suppress(OSError):
            if found := replies.switch_of(ask(device, number, replies.NODE_INFO)):
                side = SwitchSide(limited=replies.limit_of(ask(device, number, replies.PORT_INFO, found[1])))
                lid = replies.lid_of(ask(device, number, replies.PORT_INFO, 0))
                counters = self._fabric.port_counters(device, number, lid, found[1])
                side = side.replace(errors=replies.errors_of(counters))
        return side

    def _listen(self, ports: list[_Port]) -> list[Cable]:
        heard: dict[str | None, Neighbor] = {}

        def hear(interface: str, payload: bytes) -> bool:
            if neighbor := replies.lldp_neighbor(payload):
                heard[interface] = neighbor
            return neighbor is not None

        self._fabric.listen({port.interface for port in ports if port.interface}, self._seconds, hear)
        # Silence for less than a switch's interval says nothing.
        decided = (port for port in ports if port.interface in heard or self._seconds >= LLDP_WAIT)
        return [_answered(port, heard.get(port.interface)) for port in decided]


def _lags(nic: Nic, nics: Sequence[Nic]) -> bool:
    """Whether most NICs of its model are faster. Only the operator's rules can call that a fault."""
    rates = [other.gbps or 0 for other in nics if other.up and other.model == nic.model]
    return sum(rate > (nic.gbps or 0) for rate in rates) * 2 > len(rates)
