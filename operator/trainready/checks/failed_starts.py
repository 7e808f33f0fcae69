"""Probes whose container does not start.

NVIDIA's runtime asks every GPU before it starts one, so one sick GPU stops them all. A fault in its set-up
does the same to a whole pool, and a restart of the toolkit does it for a moment. So a node is blamed only if
its probe fails again in a run some minutes later, while a like node's starts. A run that has no such node
takes in some as witnesses.
"""

from collections.abc import Callable, Collection
from datetime import timedelta
from functools import cached_property

from trainready.api.open_findings import not_measured
from trainready.api.report import Progress, ReportStatus, StartFailure
from trainready.api.status import Stage
from trainready.checks.base import PoolRun
from trainready.checks.pool import likeness
from trainready.checks.start_errors import FAILED_STARTS, concerns_gpus, is_of_the_set_up, names_a_sick_gpu
from trainready.facts.host import HostFacts
from trainready.facts.pod.resources import GPU_RESOURCE
from trainready.findings import Area, Assessment, Reason, RepairAction, Severity, area_of, finding, one_line

WITNESSES = 3
# The second retest of a node comes this long after its first failure.
LONGEST_BLIP = timedelta(minutes=3)
# After a boot, a driver that runs in a container is built and loaded again.
DRIVER_LOAD_SECONDS = 20 * 60

_OBSERVED = "no GPU container starts"
_SICK_GPU = (Reason.GPU_MISSING, Reason.GPU_HARDWARE_ERROR)
_FIX = (
    "Run `nvidia-smi` on the node, then drain and reboot it. If the error returns, check its driver and "
    "container toolkit, run `dcgmi diag -r 3` and have the GPU replaced."
)
_FIX_OF_THE_SET_UP = (
    "Repair the node's NVIDIA driver, container toolkit or CDI spec, as the error says. "
    "After a driver upgrade, drain and reboot it."
)


def failed_to_start(progress: Progress | None) -> str | None:
    """What NVIDIA's runtime said, if it failed the node's last probe at every attempt."""
    error = progress.start_error if progress and (progress.failed_starts or 0) >= FAILED_STARTS else None
    return error if error and concerns_gpus(error) else None


def _failure(report: ReportStatus, stage: Stage) -> StartFailure | None:
    return next((one for one in report.start_failures or () if one.stage is stage), None)


def without_failure(report: ReportStatus, stage: Stage) -> ReportStatus:
    """The report once that stage's probe has started, or is no longer asked of the node."""
    others = tuple(one for one in report.start_failures or () if one.stage is not stage)
    return report.replace(start_failures=others or None) if report.start_failures else report


class Starts(PoolRun):
    """How the containers of one stage's probes fared in one pool."""

    @cached_property
    def _peers(self) -> Collection[str]:
        """The like nodes. A node whose runtime never worked has no known GPU model, and is like any."""
        cluster, name = self.cluster, self.pool.names[0]
        known = likeness(cluster.nodes[name], cluster.reports.get(name))[0]
        return self.pool.names if known else cluster.nodes.keys()

    def _ended(self, name: str) -> Progress | None:
        progress = self.progress(name)
        return progress if progress and self.run.stage in progress.finished else None

    @cached_property
    def elsewhere(self) -> bool:
        """Whether a like node's container started."""
        return any(p and not p.problem and not p.start_error for p in map(self._ended, self._peers))

    @cached_property
    def _most_are_training(self) -> bool:
        """Whether more like nodes run GPU pods than fail to. A busy node can take no pod probe."""
        cluster = self.cluster
        failing = {n for n in self._peers if n in cluster.reports and cluster.reports[n].start_failures}
        return sum(name in cluster.workloads and name not in failing for name in self._peers) > len(failing)

    def _witnessed(self, error: str) -> bool:
        """Whether like nodes show that the set-up works. Their running pods count only for a GPU error."""
        if self.elsewhere:
            return True
        return self.run.stage is Stage.POD_PROBE and names_a_sick_gpu(error) and self._most_are_training

    def with_failure(self, name: str, report: ReportStatus, error: str) -> ReportStatus:
        """The report of a node whose probe did not start in this run."""
        if not concerns_gpus(error):
            return report
        stage = self.run.stage
        earlier = None if self.cluster.nodes[name].out_of_service(self.now) else _failure(report, stage)
        since = earlier.since if earlier else self.now.replace(microsecond=0)
        others = without_failure(report, stage).start_failures or ()
        return report.replace(start_failures=(*others, StartFailure(stage=stage, since=since, error=error)))

    def witnesses(self, may_probe: Callable[[str], bool]) -> list[str]:
        """Like nodes to probe next. Each batch is as large as all that failed, until one starts."""
        failed = sum(bool(failed_to_start(self._ended(name))) for name in self.pool.names)
        if not failed or self.elsewhere:
            return []
        reports = self.cluster.reports
        others = [
            name for name in self._peers if name in reports and not self._ended(name) and may_probe(name)
        ]
        others.sort(key=lambda name: (reports[name].life.cause is not None, name))
        return others[: max(WITNESSES, failed)]

    def doubt(self, name: str, host: HostFacts | None, error: str) -> str | None:
        """Why a start error does not show that the node is at fault."""
        if not concerns_gpus(error):
            return "the runtime names no cause in the GPUs"
        if host and not self.cluster.nodes[name].offered.get(GPU_RESOURCE):
            young = host.uptime_seconds is not None and host.uptime_seconds < DRIVER_LOAD_SECONDS
            if young or host.driver is None:
                return "its GPU driver has yet to come up"
        if self.cluster.nodes[name].out_of_service(self.now):
            return "the node is out of service, so someone may be working on its driver"
        if not self._witnessed(error):
            return (
                "none has started on a like node in this run, so check the driver and the container toolkit"
            )
        earlier = _failure(self.cluster.reports[name], self.run.stage)
        if earlier is None or self.run.start_time < earlier.since + LONGEST_BLIP:
            return "a retest in a few minutes will show whether that lasts"
        return None


def unjudged(error: str, doubt: str) -> str:
    return f"no GPU container starts, and {doubt}: {error}"


def blamed(error: str) -> Assessment:
    message = f"NVIDIA's runtime cannot start a container on this node, and can on like nodes: {error}"
    found = finding(Reason.GPU_HARDWARE_ERROR, message, observed=_OBSERVED, fix=_FIX)
    if is_of_the_set_up(error):
        found = found.replace(fix=_FIX_OF_THE_SET_UP, action=RepairAction.FIX_CONFIG)
    return Assessment((found,))


def without_nvml(assessment: Assessment, error: str, doubt: str | None) -> Assessment:
    """What the probe without NVIDIA's runtime shows. It can find a GPU's fault, and rule none out."""
    ruled_out = frozenset(reason for reason in assessment.ruled_out if area_of(reason) is not Area.GPUS)
    findings = [f for f in assessment.findings if f.severity is not Severity.INFO or "NVML" not in f.message]
    cause = next((found for found in findings if found.reason in _SICK_GPU), None)
    if cause is None:
        verdict = not_measured(f"Host probe: {unjudged(error, doubt)}") if doubt else blamed(error)
        return Assessment(tuple(findings), ruled_out) | verdict
    quoting = cause.replace(message=one_line(f"{cause.message} No GPU container starts: {error}"))
    return Assessment(tuple(quoting if found is cause else found for found in findings), ruled_out)


def started_again(report: ReportStatus, stage: Stage) -> Assessment:
    """What a probe rules out just by starting: an open failure that was only a start error."""
    result = report.result(stage)
    earlier = [f for f in (result.findings if result else ()) if f.reason is Reason.GPU_HARDWARE_ERROR]
    ends = earlier and all(found.observed == _OBSERVED for found in earlier)
    return Assessment(ruled_out=frozenset({Reason.GPU_HARDWARE_ERROR} if ends else ()))
