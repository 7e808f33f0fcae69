"""What the rules over a job's own evidence return, and the commands that gather more of it."""

from dataclasses import dataclass
from typing import NamedTuple

from trainready.findings import Finding, Reason, Scope, finding

PROFILE = (
    "Run `trainready diagnose trace.json` on a trace of a few steps, made with "
    '`with torch.profiler.profile() as p: ...` and then `p.export_chrome_trace("trace.json")`.'
)
LOG_STEPS = (
    "Log step,rank,node,step_time,batch_wait,compute_time on every rank for 50 steps or more, and run "
    "`trainready diagnose steps.csv`."
)
SAMPLE_DCGM = (
    "While the job runs: `dcgmi dmon -e 203,1004,1005,100,150,112,230 -c 60 > dcgm.txt; "
    "trainready diagnose dcgm.txt`."
)


class Place(NamedTuple):
    path: str
    line: int | None
    text: str


@dataclass(frozen=True)
class Sighting:
    finding: Finding
    places: tuple[Place, ...] = ()
    ranks: tuple[int, ...] = ()
    """The ranks that it blames."""
    infrastructure: bool = False
    """Seen in the job, but the likely cause is a node, the fabric or the storage."""


def unmeasured(message: str, command: str, *places: Place) -> Sighting:
    return Sighting(finding(Reason.NOT_MEASURED, message, scope=Scope.WORKLOAD, fix=command), places)
