"""What a node's own tests must have shown before its machine is repaired. A taint needs less."""

from datetime import datetime, timedelta

from trainready.api.report import NodeFinding, ReportStatus
from trainready.api.status import Stage
from trainready.facts.node import Node
from trainready.findings import Reason, RepairAction

MUST_LAST = timedelta(minutes=3)
# A reload of the NIC's driver, its reset of a card, and a restart of Fabric Manager each end by themselves.
_MAY_PASS = (Reason.NIC_MISSING, Reason.NIC_HARDWARE_ERROR, Reason.NVLINK_DOWN)
# Of the failures that call for a person, these lie inside the machine. The others may be a cable's.
_INSIDE = (Reason.GPU_THROTTLED, Reason.NVSWITCH_ERRORS, Reason.NODE_BANDWIDTH_LOW, Reason.PCIE_DEGRADED)


def is_current(node: Node, report: ReportStatus, found: NodeFinding) -> bool:
    """Whether its test saw the failure when it last ran, and that was since the node started."""
    result = report.result(found.stage) if found.stage else None
    return result is not None and result.boot_id == node.boot_id and result.run == found.run


def is_only_held(report: ReportStatus, found: NodeFinding) -> bool:
    """Whether its test has ruled the failure out, which stays open because the node had relapsed."""
    result = report.result(found.stage) if found.stage else None
    return result is not None and result.run != found.run and found.reason in result.ruled_out


def lasted_at(node: Node, found: NodeFinding) -> datetime | None:
    """For a failure that may end by itself, the time from which a probe shows that it does not."""
    if found.reason not in _MAY_PASS or found.since is None:
        return None
    return max(found.since, node.ready_since or found.since).replace(microsecond=0) + MUST_LAST


def is_confirmed(node: Node, report: ReportStatus, found: NodeFinding) -> bool:
    """Whether a test has seen the failure, for long enough. A watcher reads too little to be one."""
    if found.stage is Stage.HISTORY:
        return True
    since = lasted_at(node, found)
    lasted = since is None or (found.seen is not None and found.seen >= since)
    return found.stage is not Stage.WATCHER and lasted and is_current(node, report, found)


def is_of_hardware(found: NodeFinding) -> bool:
    """Whether another machine would end it: it is no setting or cable, and no rule spared the machine."""
    if found.action is RepairAction.INSPECT:
        return found.reason in _INSIDE
    return found.action is not None and found.action.takes_the_machine
