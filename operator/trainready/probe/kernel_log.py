"""The records of /dev/kmsg, as facts."""

import re
from collections.abc import Sequence

from trainready.facts.gpu.xid import Xid, condense, xid_of
from trainready.facts.host import MAX_XIDS, Nic
from trainready.facts.kernel_lines import GpuLine, hardware_line
from trainready.facts.nic_events import NicEvent, standing
from trainready.probe.machine import Machine

# Priorities below 8 are the kernel's own. A process that writes to /dev/kmsg cannot use them.
_KERNEL_RECORD = re.compile(r"[0-7],\d+,(\d{1,17}),[^;]*;(.*)")
_BOOT_SECONDS = 300


def _event(record: str) -> Xid | NicEvent | None:
    match = _KERNEL_RECORD.match(record)
    line = hardware_line(match[2]) if match else None
    if match is None or line is None:
        return None
    seconds = int(match[1]) / 1e6
    if isinstance(line, GpuLine):
        return xid_of(line, seconds)
    return NicEvent(state=line.state, address=line.address, seconds=seconds)


def worth_keeping(record: bytes) -> bytes | None:
    """What kind of message a record is, if it may begin or end a failure. The last of a kind is enough."""
    event = _event(record.decode(errors="replace"))
    if isinstance(event, NicEvent):
        return f"{event.state} {event.address}".encode()
    return repr(event.kind).encode() if event and (event.hardware or event.announces_action) else None


def _of_nics(events: list[NicEvent], nics: Sequence[Nic]) -> tuple[NicEvent, ...]:
    """The events of these NICs, without the start that every sound one logs as the node boots."""
    addresses = {event.address for event in events if event.fault or (event.seconds or 0) > _BOOT_SECONDS}
    own = {address for address in addresses if any(nic.has_function(address) for nic in nics)}
    return standing(event for event in events if event.address in own)


def read_kernel_log(
    machine: Machine, nics: Sequence[Nic]
) -> tuple[tuple[Xid, ...] | None, tuple[NicEvent, ...]]:
    """The XIDs, which are None if the log cannot be read, and the events of these NICs."""
    try:
        log = machine.kernel_log().decode(errors="replace")
    except OSError:
        return None, ()
    events = list(filter(None, map(_event, log.split("\n"))))
    xids = condense((event for event in events if isinstance(event, Xid)), MAX_XIDS) if log else None
    return xids, _of_nics([event for event in events if isinstance(event, NicEvent)], nics)
