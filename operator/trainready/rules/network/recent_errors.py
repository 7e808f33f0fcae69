"""The flaps and errors that a node's watcher has counted."""

from collections.abc import Iterator, Sequence

from trainready.facts.network.error_limits import LINK_LIMITS, UNWATCHED_EVENTS
from trainready.facts.watch import ERROR_SECONDS, FLAP, FLAP_SECONDS, Rise
from trainready.findings import Finding, Reason, Severity, finding
from trainready.rules.common import counted
from trainready.rules.network.links import present
from trainready.rules.network.rails import Shape


def recent_errors(shape: Shape, rises: Sequence[Rise]) -> Iterator[Finding]:
    """A finding for each compute NIC that is up. One flap can be a switch that restarted, and only warns."""
    for rail, nic in present(shape):
        own = [rise for rise in rises if rise.nic == nic.key and nic.up]
        flaps = sum(rise.amount for rise in own if rise.counter == FLAP)
        if excess := next((rise for rise in own if rise.counter in LINK_LIMITS), None):
            least = LINK_LIMITS[excess.counter].over(ERROR_SECONDS, watched=False)
            observed = f"{excess.amount} in {int(excess.seconds // 60) + 1}m"
            seen, expected = f"{excess.counter} rose by {observed}", f"under {least} in an hour"
            fails = True
        elif flaps:
            observed, within = counted(flaps, "flap"), f"in {FLAP_SECONDS // 3600} hours"
            seen = f"the link went down {counted(flaps, 'time')} {within}, and is up again"
            expected, fails = f"under {UNWATCHED_EVENTS} {within}", flaps >= UNWATCHED_EVENTS
        else:
            continue
        yield finding(
            Reason.LINK_ERRORS,
            f"{nic.name}: {seen}.",
            severity=Severity.FAILURE if fails else Severity.WARNING,
            device=nic.name,
            rail=rail,
            observed=observed,
            expected=expected,
        )
