"""Which repair a failure calls for next: a GPU reset, a reboot, and then another machine."""

from datetime import datetime, timedelta

from trainready.api.machine import Happening, MachineHistory
from trainready.api.repair import LADDER, RepairRequest
from trainready.api.report import NodeFinding
from trainready.findings import RepairAction
from trainready.reconcile.repair.machines import WEEK

MAX_REBOOTS = 2
MAX_REPLACEMENTS = 2
RESET_WITHIN = timedelta(minutes=30)
"""How long a reset may take to clear the fault, before a reboot is asked for in its place."""


def replaceable_at(history: MachineHistory, boot_id: str | None, now: datetime) -> datetime:
    """When a replacement may be asked for. A pool of bare metal may keep giving the same host back."""
    asked = (e for e in history.counted(Happening.REQUESTED, now - WEEK) if e.action is RepairAction.REPLACE)
    times = sorted({event.boot_id: event.time for event in asked if event.boot_id != boot_id}.values())
    return times[-MAX_REPLACEMENTS] + WEEK if len(times) >= MAX_REPLACEMENTS else now


def _reboots(history: MachineHistory, now: datetime) -> int:
    """How often within a week the machine has rebooted after a request for that, or for a reset.

    A request that was withdrawn, or that a reset answered, counts only if a reboot came before the next pass.
    """
    asked = history.counted(Happening.REQUESTED, now - WEEK)
    count, awaited = 0, False
    for event in history.events:
        if event in asked and event.action is not RepairAction.REPLACE:
            awaited = True
        elif event.type in (Happening.REBOOTED, Happening.PASSED, Happening.FAILED):
            count += awaited and event.type is Happening.REBOOTED
            awaited = False
    return count


def next_repair(
    cause: NodeFinding, history: MachineHistory | None, standing: RepairRequest | None, now: datetime
) -> RepairAction:
    """The finding's action, or a stronger one if the machine has had that within a week.

    Reboots count whatever they were for, since one bad part can show as several reasons in turn.
    """
    reboots = _reboots(history, now) if history else 0
    least = RepairAction.RESET_GPU
    if reboots >= MAX_REBOOTS:
        least = RepairAction.REPLACE
    elif standing:
        late = cause.seen is not None and cause.seen >= standing.since + RESET_WITHIN
        least = RepairAction.REBOOT if late and standing.action is least else standing.action
    elif reboots or (history and history.counted(Happening.RESET, now - WEEK)):
        least = RepairAction.REBOOT
    return max(cause.action or least, least, key=LADDER.index)
