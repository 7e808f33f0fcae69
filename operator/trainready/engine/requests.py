"""Asking for a run when others may be asking too.

There is one annotation, so a request can be overwritten before the operator has seen it. Two rules make that
harmless: a new request takes in the nodes of one that is still waiting, and any later request that covers our
nodes counts as ours.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from trainready.api.report import Verdict
from trainready.api.request import chosen_nodes, request_for
from trainready.api.status import MAX_CHOSEN_NODES, CheckStatus

PASSED, FAILED, NOT_MEASURED = 0, 1, 2


def _covers(request: str, nodes: Collection[str]) -> bool:
    chosen = chosen_nodes(request)
    return not 0 < len(chosen) <= MAX_CHOSEN_NODES or (bool(nodes) and set(nodes) <= set(chosen))


def _begun(status: CheckStatus) -> set[str | None]:
    return {status.last_handled_request, status.run.request if status.run else None}


@dataclass(frozen=True)
class Ticket:
    """A request that we wrote, and what has become of it."""

    request: str
    nodes: tuple[str, ...]
    """Empty for every node."""
    earlier: frozenset[str | None]
    """Values from before ours. A GitOps tool may put one back, and it proves nothing."""
    serving: frozenset[str]

    def seeing(self, annotation: str | None) -> "Ticket":
        if annotation and annotation not in self.earlier and _covers(annotation, self.nodes):
            return replace(self, serving=self.serving | {annotation})
        return self

    def done(self, status: CheckStatus) -> bool:
        return status.last_handled_request in self.serving

    def lost(self, annotation: str | None, status: CheckStatus) -> bool:
        return self.serving.isdisjoint({annotation, *_begun(status)})


def ticket_for(token: str, nodes: tuple[str, ...], annotation: str | None, status: CheckStatus) -> Ticket:
    wanted = set(nodes)
    if wanted and annotation and annotation not in _begun(status):
        wanted = set() if _covers(annotation, ()) else wanted | set(chosen_nodes(annotation))
    request = request_for(token, sorted(wanted))
    if _covers(request, ()):  # Too many names for a request.
        request = token
    return Ticket(request, nodes, frozenset({annotation, *_begun(status)}), frozenset({request}))


def outcome(status: CheckStatus, verdicts: Iterable[Verdict]) -> int:
    """By the verdicts of the nodes that were asked for, if any were, and otherwise by Ready."""
    if found := set(verdicts):
        if found & {Verdict.UNHEALTHY, Verdict.IMPAIRED}:
            return FAILED
        return PASSED if found == {Verdict.HEALTHY} else NOT_MEASURED
    ready = status.condition("Ready")
    return {"True": PASSED, "False": FAILED}.get(ready.status if ready else "", NOT_MEASURED)
