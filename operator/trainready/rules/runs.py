"""Sorts a job's steps into runs and rounds, without the warm-up, for the rules that compare them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from trainready.facts.steps import Step
from trainready.rules.sighting import Place

Round = list[Step]
"""One step, on each rank that reported it."""
Worker = tuple[str | None, int | None]
"""A node and a rank."""
RATES = ("mfu", "tflops", "tokens_per_gpu", "tokens", "samples")


@dataclass(frozen=True)
class Run:
    """From a start or restart to the next, at one scale and batch size."""

    job: str | None
    rounds: list[Round]

    @property
    def steps(self) -> Iterable[Step]:
        return (step for round_ in self.rounds for step in round_)


def cost(step: Step) -> float | None:
    """The step's time or, in a log without times, a figure in proportion to it."""
    if step.seconds:
        return step.seconds
    return next((1 / value for name in RATES if (value := getattr(step, name))), None)


def typical(steps: Iterable[Step], name: str) -> float | None:
    """The median of one field, or of "cost"."""
    values = (cost(step) if name == "cost" else getattr(step, name) for step in steps)
    known = [value for value in values if value is not None]
    return float(median(known)) if known else None


def noise(values: Sequence[float]) -> float:
    """The relative standard deviation from one value to the next. Trends and rare spikes do not count."""
    changes = [abs(after - before) / max(after, before) for before, after in pairwise(values) if before]
    return 1.05 * median(changes) if changes else 0


def duration(seconds: float) -> str:
    return (
        f"{seconds:.3g} s"
        if 1 <= seconds < 1000
        else f"{seconds * 1000:.3g} ms"
        if seconds < 1
        else f"{seconds:.0f} s"
    )


def place(step: Step, text: str) -> Place:
    where = [
        f"{name} {value}" for name, value in (("step", step.step), ("rank", step.rank)) if value is not None
    ]
    return Place(step.path or "", step.line, ", ".join(where) + (": " if where else "") + text)


def runs_of(steps: Iterable[Step]) -> list[Run]:
    """A rank whose step number falls has restarted."""
    last: dict[tuple[object, ...], tuple[int, int]] = {}
    rows: Counter[tuple[object, ...]] = Counter()
    grouped: dict[tuple[object, ...], dict[int, Round]] = defaultdict(lambda: defaultdict(list))
    for step in steps:
        # Files that name no rank are not known to be of one job.
        job = (step.job, step.path if step.rank is None and step.node is None else None, step.scale)
        worker = (job, step.node, step.rank)
        rows[worker] += 1
        number = rows[worker] if step.step is None else step.step
        before, restarts = last.get(worker, (number, 0))
        restarts += number < before - 1  # Lines of neighbouring steps may overtake each other.
        last[worker] = number, restarts
        grouped[job, restarts, step.batch][number].append(step)
    ordered = ([rounds[number] for number in sorted(rounds)] for rounds in grouped.values())
    return [Run(rounds[0][0].job, _warm(rounds)) for rounds in ordered]


def _warm(rounds: list[Round]) -> list[Round]:
    """The first steps compile, fill caches and open connections."""
    costs = [typical(round_, "cost") or 0 for round_ in rounds[:50]]
    usual = median(costs[len(costs) // 2 :])
    cold = 0
    while cold < min(len(rounds) // 2, 25) and costs[cold] > usual * 1.3:
        cold += 1
    return rounds[cold:]
