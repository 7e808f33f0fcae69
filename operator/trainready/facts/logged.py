"""The hardware events of one boot, over several probes. The kernel's log is a ring, and forgets them."""

from typing import TypeVar

from trainready.facts.gpu.xid import Xid, after_reset, asks_for_gpu_reset, condense
from trainready.facts.host import MAX_XIDS, HostFacts
from trainready.facts.nic_events import NicEvent, standing

E = TypeVar("E", Xid, NicEvent)

READING_SECONDS = 60
"""A probe asks NVML before it reads the log, so NVML may not have known of an XID as recent as this."""


def hardware_events(host: HostFacts) -> dict[str, float | None]:
    """The events that begin or end a failure, each under a name of its own, with its time since boot."""
    events = {f"{event.state} {event.address}": event.seconds for event in host.nic_events}
    telling = (xid for xid in host.xids or () if xid.hardware or xid.announces_action)
    return events | {f"{xid.code} {xid.address}": xid.seconds for xid in telling}


def _in_order(earlier: list[E], now: tuple[E, ...]) -> list[E]:
    return sorted(earlier + list(now), key=lambda event: event.seconds or 0)


def with_faults_of(host: HostFacts, other: HostFacts) -> HostFacts:
    """The facts with the logged faults of another reading in the same boot, and with what ended them."""
    xids = [xid for xid in other.xids or () if xid.hardware or xid.ended]
    failed = {event.address for event in (*other.nic_events, *host.nic_events) if event.fault}
    if not (xids or failed):
        return host
    of_nics = [event for event in other.nic_events if event.address in failed]
    return host.replace(
        xids=condense(_in_order(xids, host.xids or ()), MAX_XIDS) if xids else host.xids,
        nic_events=standing(_in_order(of_nics, host.nic_events)),
        boot_id=host.boot_id or other.boot_id,
    )


def _reset_gpus(host: HostFacts, earlier: HostFacts | None) -> set[str | None]:
    """The GPUs for which the driver asked for a reset, and now asks for nothing. It logs no reset."""
    before_nvml = max((host.uptime_seconds or 0) - READING_SECONDS, (earlier and earlier.uptime_seconds) or 0)
    requests = (x for x in host.xids or () if x.hardware and asks_for_gpu_reset(x.action))
    asked = {xid.address for xid in requests if xid.seconds is not None and xid.seconds < before_nvml}
    asked |= {g.address for g in (earlier.gpus if earlier else ()) if asks_for_gpu_reset(g.recovery_action)}
    return {gpu.address for gpu in host.gpus if gpu.address in asked and gpu.recovery_action == 0}


def with_earlier_events(host: HostFacts, earlier: HostFacts | None) -> HostFacts:
    """The facts with the faults of an earlier probe of this boot, and those that a reset ended marked."""
    host = with_faults_of(host, earlier) if earlier else host
    for address in _reset_gpus(host, earlier):
        host = host.replace(xids=host.xids and tuple(after_reset(xid, address) for xid in host.xids))
    return host
