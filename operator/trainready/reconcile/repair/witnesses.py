"""Making sure that a failure is one node's own, before that node is rebooted or replaced.

A fault that hits the whole fleet is found on some node first, and looks like that node's own until the
others have been probed. A taint is soon undone, and a repair is not. So like nodes are probed first.
"""

from collections.abc import Sequence
from datetime import datetime

from trainready.api.report import NodeFinding
from trainready.api.status import Stage
from trainready.checks.cluster import Reports
from trainready.checks.registry import FIRST, source_of
from trainready.findings import Reason, area_of
from trainready.reconcile.health.results import areas_of
from trainready.reconcile.state import State

MIN_WITNESSES = 3
# A few more are probed than are needed, so that one whose probe does not start holds nothing up.
SPARE = 2


class Witnesses:
    """What one group of like nodes has shown."""

    def __init__(self, state: State, reports: Reports, names: Sequence[str], now: datetime) -> None:
        self._state, self._now, self._size = state, now, len(names)
        self._reports = {name: reports[name] for name in names if name in reports}
        self._known: dict[Reason, tuple[int, list[tuple[datetime, str]]]] = {}

    def _split(self, reason: Reason) -> tuple[int, list[tuple[datetime, str]]]:
        """How many have the failure, and when each node that is known to lack it was probed, latest first.

        One fault shows in several ways, so a node with another failure of the same parts is no witness.
        """
        if reason not in self._known:
            failing, others, area = 0, [], area_of(reason)
            for name, report in self._reports.items():
                node = self._state.nodes.get(name)
                failures = [found for found in report.findings if found.fails]
                if any(found.reason is reason for found in failures):
                    failing += 1
                elif node and not node.unreachable(self._now) and (result := report.measurement(FIRST.name)):
                    alike = (f for f in failures if f.action and f.action.takes_the_machine)
                    if area in areas_of(result) and all(area_of(f.reason) is not area for f in alike):
                        others.append((result.time, name))
            self._known[reason] = failing, sorted(others, reverse=True)
        return self._known[reason]

    def confirm(self, found: NodeFinding, to_probe: dict[str, datetime]) -> bool:
        """Whether as many like nodes have been seen without the failure, since it began, as have it.

        If not, `to_probe` gets the nodes that could tell, each with the time from which a probe counts.
        The tests that need idle GPUs need no witness: they compare like nodes before they blame one.
        """
        if found.stage is Stage.HISTORY or source_of(found.stage).needs_idle_gpus or found.since is None:
            return True
        failing, others = self._split(found.reason)
        # Nodes that are down, or that no probe can read, may have the fault too. So half must speak.
        half = (self._size - failing + 1) // 2
        needed = max(failing if failing > 1 else 0, min(MIN_WITNESSES, max(len(others), half)))
        if needed == 0 or (needed <= len(others) and others[needed - 1][0] >= found.since):
            return True
        for time, name in others[: needed + SPARE]:
            if time < found.since:
                to_probe[name] = max(found.since, to_probe.get(name, found.since))
        return False
