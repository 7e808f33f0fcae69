"""`--job` joins a slow rank in the pods' logs to the report on its node. The API server is a stand-in."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime
from importlib import import_module

import pytest
import yaml
from typer.testing import CliRunner

from tests.diagnose import outputs as o
from tests.reconcile.fake_jobs import pod
from trainready.api.report import ReportStatus
from trainready.cli import app
from trainready.cli.run_job import _job_and_nodes
from trainready.diagnose.answer import JobNodes, conclude
from trainready.diagnose.formats.format import Unreadable
from trainready.diagnose.inputs.find_job import find_job
from trainready.diagnose.inputs.intake import Intake
from trainready.diagnose.inputs.job import collect
from trainready.diagnose.output.render import render
from trainready.facts.files import Hints
from trainready.findings import Reason, finding
from trainready.kube import ApiError


class Cluster:
    def __init__(self, findings):
        self.findings = findings

    async def get(self, kind, name, namespace):
        if kind.plural == "trainjobs":
            raise ApiError(403, "forbidden")
        return yaml.safe_load(o.manifest()) if kind.plural == "pytorchjobs" else None

    async def items(self, kind, namespace=None, labelSelector=None):
        for i in range(4):
            if kind.plural == "pods" and labelSelector == "training.kubeflow.org/job-name=llm":
                spec = o.pod_template(gpus=1, env={"RANK": str(i)})["spec"] | {"nodeName": f"gpu-{i}"}
                yield {"metadata": {"name": f"llm-{i}"}, "spec": spec}
            elif kind.plural == "nodehealthreports":
                status = ReportStatus(verdict="Healthy", findings=self.findings if i == 2 else [])
                names = {"metadata": {"name": f"h100.gpu-{i}"}, "spec": {"nodeName": f"gpu-{i}"}}
                yield names | {"status": status.as_json()}

    async def log(self, name, namespace, limit, container):
        rank = int(name[-1])
        seconds = 2.0 if rank == 2 else 1.0
        return "".join(f'{{"step": {s}, "rank": {rank}, "step_time_s": {seconds}}}\n' for s in range(40))


def collected(cluster, intake):
    return asyncio.run(collect(cluster, asyncio.run(find_job(cluster, "team", "llm")), intake, None))


@pytest.mark.parametrize(
    ("reported", "reasons", "joined"),
    [
        ([finding(Reason.GPU_THROTTLED, "Hot.").as_json()], ["GPUThrottled", "SlowRank"], "is on this node"),
        ([], ["SlowRank", "NotMeasured"], "last found Healthy"),
    ],
)
def test_a_slow_rank_meets_its_nodes_report(reported, reasons, joined):
    intake = Intake()
    found = collected(Cluster(reported), intake)
    answer = conclude(intake, Hints(), found)
    findings = [cited.finding for cited in answer.findings]
    assert [(f.reason, f.node) for f in findings] == [(reason, "gpu-2") for reason in reasons]
    assert any(joined in f.message for f in findings)


@pytest.mark.parametrize(("pod", "shown"), [("team/llm-1", True), ("team/other", False)])
def test_a_warning_about_the_jobs_own_pod_is_shown(pod, shown):
    warning = finding(Reason.NIC_MISALIGNED, "Far.", scope="Workload", severity="Warning", workloads=(pod,))
    intake = Intake()
    found = collected(Cluster([]), intake)
    found.reports.append(("h100.gpu-1", "gpu-1", ReportStatus(findings=[warning.as_json()])))
    answer = conclude(intake, Hints(), found)
    assert ("NICMisaligned" in [cited.finding.reason for cited in answer.findings]) == shown


@pytest.mark.parametrize(
    ("reported", "cause", "command"),
    [([Reason.RAIL_DOWN], "RailDown", "explain gpu-2"), ([], "ShmTooSmall", "run --job team/llm")],
)
def test_a_measured_fault_outranks_the_manifest_and_needs_no_further_test(
    reported, cause, command, monkeypatch
):
    job = yaml.safe_load(o.manifest())
    for role in job["spec"]["pytorchReplicaSpecs"].values():
        role["template"]["spec"]["containers"][0].pop("volumeMounts")
    monkeypatch.setattr(o, "manifest", lambda: yaml.safe_dump(job))
    intake = Intake()
    found = collected(Cluster([finding(reason, "Dead.").as_json() for reason in reported]), intake)
    text = render(replace(conclude(intake, Hints(), found), job=JobNodes([], {}, "team/llm", " --context a")))
    assert text.startswith(f"Most likely cause: {cause}") and "ShmTooSmall (Failure" in text
    assert text.endswith(f"Run next: trainready {command} --context a\n")


class Pods:
    """A namespace whose pods have no object for their job."""

    reports = ()

    def __init__(self, *labels):
        self.pods = [pod(f"p{i}", f"gpu-{i}", one, datetime.now(UTC)) for i, one in enumerate(labels)]

    async def get(self, kind, name, namespace):
        return next((p for p in self.pods if kind.plural == "pods" and p["metadata"]["name"] == name), None)

    async def items(self, kind, namespace=None):
        for one in {"pods": self.pods, "nodehealthreports": self.reports}.get(kind.plural, ()):
            yield one


def test_a_job_is_found_by_its_pods_labels_or_by_one_of_its_pods():
    cluster = Pods({"job-name": "deleted"}, {"job-name": "deleted"}, {"job-name": "other"})
    for name, pods in (("deleted", ["p0", "p1"]), ("p1", ["p1"])):
        assert [p["metadata"]["name"] for p in asyncio.run(find_job(cluster, "team", name)).pods] == pods
    with pytest.raises(Unreadable, match=r"its GPU jobs are deleted.* other"):
        asyncio.run(find_job(cluster, "team", "typo"))


def test_a_job_whose_pods_are_gone_is_known_by_the_suspicion_that_it_left(monkeypatch):
    cluster = Pods()
    sign = {"cause": "JobFailed", "since": "2026-01-01T00:00:00Z", "message": "It failed"}
    cluster.reports = [
        {"metadata": {"name": node}, "spec": {"nodeName": node}, "status": {"suspicion": sign | {"job": job}}}
        for node, job in (("a", "team/llm"), ("b", "team/llm"), ("c", "other/llm"))
    ]
    command = import_module("trainready.cli.diagnose")
    monkeypatch.setattr(command, "with_cluster", lambda _, __, work: asyncio.run(work(cluster)))

    text = CliRunner().invoke(app, ["diagnose", "--job", "team/llm"]).stdout
    assert "Job team/llm is gone, and ran on 2 nodes: a, b" in text and "a, b: It failed" in text
    assert text.endswith("Run next: trainready run --job team/llm\n")
    assert asyncio.run(_job_and_nodes(cluster, "team", "llm")) == ("team/llm", False, {"a", "b"})
