"""All the rules over step times, in the order in which one cause hides another."""

from collections.abc import Sequence

from trainready.facts.steps import Step
from trainready.rules.drift import TREND_STEPS, drift, jitter
from trainready.rules.evidence import counted
from trainready.rules.ranks import communication, starvation, stragglers
from trainready.rules.runs import Run, cost, runs_of
from trainready.rules.sighting import LOG_STEPS, Place, Sighting, unmeasured

MAX_RUNS = 256


def assess_steps(steps: Sequence[Step]) -> list[Sighting]:
    if not steps:
        return []
    runs = runs_of(steps)[-MAX_RUNS:]
    causes: dict[tuple[object, ...], Sighting] = {}
    for run in runs:
        for sighting in _causes(run):
            key = (sighting.finding.reason, sighting.finding.node)
            if key not in causes or sighting.finding.rank < causes[key].finding.rank:
                causes[key] = sighting
    sightings = [*causes.values(), *drift(runs)]
    longest = max(sum(any(map(cost, round_)) for round_ in run.rounds) for run in runs)
    if sightings or longest >= TREND_STEPS:
        return sightings
    message = f"{counted(longest, 'timed step')} after the warm-up cannot show a trend or a slow rank."
    return [unmeasured(message, LOG_STEPS, Place(steps[0].path or "", steps[0].line, "the first step"))]


def _causes(run: Run) -> list[Sighting]:
    """Ranks that wait for a straggler or for data also spend long in collectives, and unevenly."""
    return [*starvation(run), *stragglers(run)] or [*communication(run), *jitter(run)]
