"""A queue of training jobs that is never empty. It knows no clock and no API, so anything can drive it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator
from pydantic.alias_generators import to_camel

Size = Annotated[int, Field(ge=1, le=10_000, strict=True)]
Seconds = Annotated[float, Field(gt=0, le=10**8)]


class Jobs(BaseModel, alias_generator=to_camel, extra="forbid", frozen=True, allow_inf_nan=False):
    """The fleet file's `jobs`. Sizes and durations are drawn evenly from their ranges."""

    nodes: tuple[Size, Size] = (1, 4)
    seconds: tuple[Seconds, Seconds] = (30, 120)
    failing: float = Field(0, ge=0, le=1)
    """The share of jobs that fail, at some point of their duration."""
    backfill: int = Field(3, ge=0, le=1000)
    """How many jobs behind the first may start ahead of it."""

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        if self.nodes[0] > self.nodes[1] or self.seconds[0] > self.seconds[1]:
            raise ValueError("a range is [least, most]")
        return self


@dataclass(frozen=True)
class TrainingJob:
    name: str
    nodes: int
    seconds: float
    """How long it runs once all of its pods do."""
    fails: bool


class JobQueue:
    """Admits jobs by quota, as Kueue does: it counts nodes, and does not know which of them are held."""

    def __init__(self, seed: int) -> None:
        self._random, self._numbers = Random(seed), count()
        self._waiting: list[TrainingJob] = []

    def _submit(self, jobs: Jobs, quota: int) -> TrainingJob:
        nodes = self._random.randint(*(min(size, quota) for size in jobs.nodes))
        seconds, fails = self._random.uniform(*jobs.seconds), self._random.random() < jobs.failing
        share = self._random.random() if fails else 1
        return TrainingJob(f"job-{next(self._numbers):05d}", nodes, seconds * share, fails)

    def admit(self, jobs: Jobs, quota: int, used: int) -> Iterator[TrainingJob]:
        """The jobs that start now, in a cluster of `quota` nodes of which admitted jobs have `used`."""
        self._waiting = [job for job in self._waiting if job.nodes <= quota]
        while used < quota:
            self._waiting += (
                self._submit(jobs, quota) for _ in range(jobs.backfill + 1 - len(self._waiting))
            )
            if (job := next((job for job in self._waiting if used + job.nodes <= quota), None)) is None:
                return
            self._waiting.remove(job)
            used += job.nodes
            yield job
