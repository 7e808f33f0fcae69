"""The tests, in the order in which a run takes them."""

from collections.abc import Mapping
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any

from trainready.api.spec import CheckSpec
from trainready.api.status import Stage
from trainready.checks.base import Check
from trainready.checks.source import Source
from trainready.checks.task import Task

_CLASSES = (
    "trainready.checks.host:HostCheck",
    "trainready.checks.pod:PodCheck",
    "trainready.checks.nccl.check:NcclCheck",
    "trainready.checks.fleet_wide:FleetWideCheck",
    "trainready.checks.counters:CounterCheck",
)

TESTS: Mapping[Stage, Check] = {test.name: test() for test in map(resolve_name, _CLASSES)}
FIRST = next(iter(TESTS.values()))
"""The test that starts every run, repeats between runs and reaches busy nodes. A verdict needs its result."""
(RELEASING,) = (test for test in TESTS.values() if test.releases)


class _Unknown(Source):
    name = Stage("Unknown")


class _History(Source):
    """A machine's past failures. They hold its node, and put no pass in doubt."""

    name = Stage.HISTORY
    voids_pass = False


def source_of(name: Stage | None) -> Source:
    """The test of that name. A source that this release does not know gets the defaults."""
    return TESTS[name] if name and name in TESTS else _History() if name is Stage.HISTORY else _Unknown()


def following(spec: CheckSpec, name: Stage) -> Check | None:
    """The next enabled test after this one."""
    later = list(TESTS.values())[list(TESTS).index(name) + 1 :]
    return next((test for test in later if test.enabled(spec)), None)


@lru_cache(maxsize=64)
def config_hashes(spec: CheckSpec) -> Mapping[Stage, str]:
    return {name: test.config_hash(spec) for name, test in TESTS.items()}


def task_of(metadata: Mapping[str, Any]) -> Task | None:
    """The task that an object was made for, or None if no registered test made it."""
    return Task.of(metadata, TESTS)
