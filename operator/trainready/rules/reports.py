"""What the operator's reports on a running job's nodes add to the findings in its logs."""

from collections.abc import Iterator, Mapping, Sequence

from trainready.facts.files import MAX_LOG_BYTES, MAX_LOGS, RunningJob
from trainready.findings import Finding, Reason, Scope, Severity
from trainready.rules.cited import Citation, Cited, unmeasured
from trainready.rules.common import counted, listed, note


def _is_about(found: Finding, pods: set[str]) -> bool:
    return found.scope is Scope.WORKLOAD and not pods.isdisjoint(found.workloads or ())


def reported(job: RunningJob, findings: Sequence[Cited], rank_hosts: Mapping[int, str]) -> Iterator[Cited]:
    """Failures on the job's nodes, warnings about its pods, and all that is known of a slow rank's node."""
    suspects: dict[str, list[Cited]] = {}
    for cited in findings:
        nodes = {rank_hosts.get(rank) for rank in cited.ranks} | {cited.finding.node}
        for node in nodes if cited.ranks or cited.finding.reason is Reason.SLOW_RANK else ():
            suspects.setdefault(node or "", []).append(cited)
    for name, node, status in job.reports:
        where = Citation(f"nodehealthreport/{name}", None, f"{node} is {status.verdict}")
        symptoms = suspects.get(node, [])
        reasons = listed(list(dict.fromkeys(cited.finding.reason for cited in symptoms)))
        warnings = (f for f in status.findings if f.severity is Severity.WARNING)
        telling = [f for f in status.findings if f.fails]
        telling += [f for f in warnings if symptoms or _is_about(f, job.pods)]
        for found in telling:
            fields = {key: getattr(found, key) for key in Finding.model_fields} | {"node": node}
            if symptoms:
                fields["message"] = f"{found.message.removesuffix('.')}. The job's {reasons} is on this node."
            evidence = (where, *(seen for c in symptoms for seen in c.evidence[:1]))
            yield Cited(Finding(**fields), evidence, reported=True)
        if symptoms and not telling:
            message = f"The job's {reasons} is on {node}, which the operator last found {status.verdict}."
            fix = (
                f"Look at that rank's data and CPU share. `trainready explain {node}` shows what was tested."
            )
            yield Cited(note(message, fix).replace(node=node), (where,))


def unread(job: RunningJob) -> Iterator[Cited]:
    """What could not be learnt of the job."""
    by_hand = f"Run `kubectl logs -n {job.namespace} POD | trainready diagnose -`."
    if job.refused_logs:
        yield unmeasured(f"Could not read the log of {listed(sorted(job.refused_logs), 2)}.", by_hand)
    if job.cut_logs:
        limit = f"At most {MAX_LOG_BYTES >> 20} MiB from each of {MAX_LOGS} pods is read"
        yield unmeasured(f"{limit}, which cuts {listed(job.cut_logs)}.", by_hand)
    if job.nodes and not job.pods:
        message = (
            "The job's pods and their logs are gone. Only its nodes that are still under suspicion are known."
        )
        yield unmeasured(message, "If you have kept its logs, run `trainready diagnose FILE`.")
    elif not (job.logs_recognised or job.refused_logs):
        pods = f"`kubectl get pods -n {job.namespace}`"
        message = f"The logs of the job's {counted(len(job.pods), 'pod')} hold nothing to judge."
        yield unmeasured(message, f"Set NCCL_DEBUG=INFO in the job, and check its pods with {pods}.")
    if unreported := sorted(set(job.nodes.values()) - {node for _, node, _ in job.reports}):
        message = f"There is no health report on {listed(unreported)}.{job.why_no_reports}"
        yield Cited(note(message, "Run `trainready status` to see which nodes are checked."))
