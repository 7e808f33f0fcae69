"""The counters test: the error counters are read again, to see which rose under the NCCL tests."""

from trainready.api.open_findings import with_problem
from trainready.api.report import ReportStatus
from trainready.api.status import Stage
from trainready.checks.base import PoolRun, Update, Updates
from trainready.checks.cluster import ClusterView
from trainready.checks.failed_starts import failed_to_start
from trainready.checks.host_facts import HostReader, with_switch_faults
from trainready.facts.host import HostFacts
from trainready.facts.packed import unpack
from trainready.findings import Assessment, Reason
from trainready.rules.pipeline import CounterEvidence, evaluate


class CounterCheck(HostReader):
    name = Stage.COUNTERS
    prefix = "counters"
    confirms_pass = True
    also_clears = (Stage.HOST_PROBE, Stage.WATCHER)
    # A link that loses packets also makes its node slow.
    explains = (Reason.BUS_BANDWIDTH_LOW, Reason.NODE_BANDWIDTH_LOW, Reason.NCCL_FAILED, Reason.RAIL_SLOW)

    def wants(self, work: PoolRun, name: str) -> bool:
        progress = work.progress(name)
        return progress is not None and progress.tested

    def store(self, cluster: ClusterView, name: str, report: ReportStatus, facts: HostFacts) -> ReportStatus:
        # The pod probe has been judged, and the two host probes need its room in the report.
        return super().store(cluster, name, report.replace(evidence=report.evidence.replace(pod=None)), facts)

    def judge(self, work: PoolRun) -> Updates:
        pool, reports, found, updates = work.pool, work.cluster.reports, {}, {}
        for name, report, progress in work.finished():
            before = unpack(HostFacts, report.evidence.earlier_host)
            after = unpack(HostFacts, report.evidence.host)
            if before and after and not progress.problem:
                found[name] = evaluate(CounterEvidence(before, after, pool.baseline))
            elif error := failed_to_start(progress):
                # A GPU may have failed under the load. The retest has witnesses, and will tell.
                problem = f"no GPU container has started since the NCCL tests: {error}"
                report = with_problem(report, Stage.TRIALS, problem)
                updates[name] = Update(report, problem=problem, voids_pass=True)
            else:
                updates[name] = Update(reports[name], conclusive=False)
        for name, one in with_switch_faults(pool, found).items():
            updates[name] = Update(reports[name], Assessment(one.findings, found[name].ruled_out))
        return updates
