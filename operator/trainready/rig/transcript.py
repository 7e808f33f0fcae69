"""Reading a launcher's log back into one trial per member."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from trainready.api.spec import Collective
from trainready.api.trial import CollectiveReadings, Purpose, RailReading, Readings, Trial
from trainready.findings import one_line
from trainready.parsers.nccl_log import parse_nccl_log
from trainready.parsers.nccl_tests import parse_nccl_tests
from trainready.parsers.perftest import parse_perftest
from trainready.rig.task import Task

MAX_MEMBERS_KEPT = 64
MAX_LOG_LINES = 5
MAX_LINE_BYTES = 220

LABELLED_LINE = re.compile(r"\[(\S+) (\d+)\] (.*)")
_WORKER = re.compile(r"worker (\S+) hostname=(\S+)")
_TIMED_OUT = 110
# What mpirun and the loader say when a test never started. That is the rig's failure, not a node's.
_NEVER_STARTED = re.compile(
    r"unable to (launch|find|access|reliably start)|could not access|error while loading shared"
    r"|not enough slots|unrecognized|unknown option|invalid option|command not found"
    r"|no kernel image|CUDA driver version is insufficient|no socket interface found",
    re.IGNORECASE,
)


@dataclass
class _Try:
    lines: list[str] = field(default_factory=list)
    status: int | None = None


def _split(log: str) -> dict[str, list[_Try]]:
    steps: dict[str, dict[str, _Try]] = defaultdict(lambda: defaultdict(_Try))
    for line in log.splitlines():
        if match := LABELLED_LINE.match(line):
            label, number, text = match.groups()
            if re.fullmatch(r"exit \d{1,3}", text):
                steps[label][number].status = int(text[5:])
            else:
                steps[label][number].lines.append(text)
    return {label: list(tries.values()) for label, tries in steps.items()}


def _readings(tries: Sequence[_Try], ranks: int | None = None) -> Readings | None:
    """A try that was cut short, or that ran other ranks than asked, counts for nothing."""
    figures, crashes = [], 0
    for attempt in tries:
        runs = parse_nccl_tests(attempt.lines)
        if attempt.status == 0 and len(runs) == 1 and not runs[0].failed:
            if runs[0].largest_busbw is not None and ranks in (None, runs[0].ranks):
                figures.append(runs[0].largest_busbw)
        elif attempt.status and not _never_started(attempt) and (runs or attempt.status == _TIMED_OUT):
            crashes += 1
    return Readings(bus_bandwidth=tuple(figures), crashes=crashes) if figures or crashes else None


def _never_started(attempt: _Try) -> str | None:
    return next((line for line in attempt.lines if _NEVER_STARTED.search(line) and "INFO" not in line), None)


def _rails(steps: dict[str, list[_Try]]) -> Iterable[RailReading]:
    for label, tries in steps.items():
        kind, _, rail = label.partition("/")
        if kind == "rail" and rail.isdecimal() and (readings := _readings(tries)):
            runs = [
                run for attempt in steps.get(f"write/{rail}", ()) for run in parse_perftest(attempt.lines)
            ]
            gigabits = max((run.best_gbits for run in runs if run.best_gbits), default=None)
            yield RailReading(
                rail=int(rail), bus_bandwidth=readings.best or 0.0, write_bandwidth=gigabits and gigabits / 8
            )


def _why_nothing(steps: dict[str, list[_Try]], main: Sequence[_Try], log: str, ranks: int) -> str:
    for line in (line for attempt in steps.get("rig", ()) for line in attempt.lines):
        if line.startswith("problem "):
            return line.removeprefix("problem ")
    for attempt in main:
        if cause := _never_started(attempt):
            return f"the test did not start: {cause}"
        if attempt.status == 0 and parse_nccl_tests(attempt.lines):
            return f"the test did not run as one job of {ranks} ranks; is it built with MPI?"
    last = next((line for line in reversed(log.splitlines()) if line.strip()), "")
    return f"the launcher printed no result; its log ends: {one_line(last, 200) or '(empty)'}"


def void_trial(task: Task, problem: str) -> Trial:
    return Trial(
        job=task.name,
        round=task.round,
        purpose=task.purpose or Purpose.SCREEN,
        members=task.nodes[:MAX_MEMBERS_KEPT],
        problem=problem,
    )


def read_transcript(task: Task, log: str, gpus: int) -> dict[str, Trial]:
    """Each member's trial. A log that stops early gives what was measured until then."""
    steps = _split(log)
    ranks = gpus * len(task.nodes)
    together = tuple(
        CollectiveReadings(collective=collective, bus_bandwidth=found.bus_bandwidth, crashes=found.crashes)
        for collective in Collective
        if (found := _readings(steps.get(f"together/{collective}", ()), ranks))
    )
    looping = task.purpose is Purpose.LOOPBACK
    prefix = "loopback/" if looping else "together/"
    main = next((tries for label, tries in steps.items() if label.startswith(prefix)), [])
    if not (_readings(main) if looping else together):
        return dict.fromkeys(task.nodes, void_trial(task, _why_nothing(steps, main, log, ranks)))

    shared = void_trial(task, "").but(problem=None, together=together, rails=tuple(_rails(steps)))
    nccl = parse_nccl_log(line for attempt in main[:2] for line in attempt.lines)
    rig_lines = (line for attempt in steps.get("rig", ()) for line in attempt.lines)
    hostnames = {m[1]: m[2].split(".")[0] for line in rig_lines if (m := _WORKER.match(line))}
    hosts = {name.split(".")[0]: host for name, host in nccl.hosts.items()}
    errors = [
        error for attempt in main[:2] for run in parse_nccl_tests(attempt.lines) for error in run.errors
    ]
    if main[0].status == _TIMED_OUT:
        errors.append("mpirun: the test hung, and was stopped at its time limit")
    trials = {}
    for node in task.nodes:
        host = hosts.get(hostnames.get(node, ""))
        telling = [*errors[:2], *(host.telling if host else ())][:MAX_LOG_LINES]
        trials[node] = shared.but(
            alone=_readings(steps.get(f"alone/{node}", ())),
            loopback=_readings(steps.get(f"loopback/{node}", ())),
            transport=one_line(host.transport, 40) if host and host.transport else None,
            gdr=host.gdr if host else None,
            channels=host.channels if host else None,
            log=tuple(one_line(line, MAX_LINE_BYTES) for line in telling),
        )
    return trials
