"""What `diagnose --job`, `run --job`, `status` and `explain` say of a job and of suspicion."""

import asyncio
from datetime import timedelta
from functools import cache

import pytest
from typer.testing import CliRunner

from tests.reconcile.fake_cluster import START, gpu, settled, slow_link
from tests.views.builders import explained, page_text, printed, status
from trainready.api.machine import Happening, MachineHistory, history_object
from trainready.api.report import ReportStatus
from trainready.cli import app
from trainready.cli.run_job import JobRequest, Part, show_job_request
from trainready.cli.run_request import RunResult
from trainready.views.check import CheckView
from trainready.views.job import job_view
from trainready.views.job_text import job_lines
from trainready.views.machines import machines_among

NODES = tuple(gpu(number) for number in range(4))


@cache
def fake():
    """A job whose node 1 lacks a NIC, whose node 2 has a slow link, and whose node 3 has rebooted."""
    cluster = settled(6, reserve={"maxNodes": 0}).wait(minutes=10)
    cluster.jobs.start("llm", NODES)
    cluster.wait(minutes=10).reboot(gpu(3), uptimeSeconds=300)
    cluster.set_faults({"kind": "plugin-short", "node": gpu(1), "rail": 5}, slow_link(2))
    cluster.request = "now jobs=team/llm"
    return cluster.until(lambda: cluster.status.last_handled_request)


def described(pods, reports, joined=None, machines=()):
    now = fake().now + timedelta(minutes=5)
    view = job_view("team/llm", pods[0], pods, reports, joined or {}, machines, now)
    return printed(job_lines(view))


def test_diagnose_names_what_sets_some_nodes_apart():
    joined = dict.fromkeys(NODES, START - timedelta(days=90)) | {gpu(0): START - timedelta(hours=3)}
    text = described(list(fake().jobs.pods.values()), fake().reports.items(), joined)
    assert text.splitlines() == [
        "Job team/llm began 15m ago, on 4 nodes: gpu-[0000-0003]",
        "  Failing          gpu-0002: LinkSpeedLow",
        "  No valid pass    gpu-0002: last passed 25m ago (no longer counts: a probe has found a failure)",
        "                   gpu-0003: last passed 25m ago (no longer counts: the node has rebooted since)",
        "  Repaired or new  gpu-0003: rebooted 10m ago, after the job began",
        "                   gpu-0000: joined 3h ago, 3h before the job began",
        "  Last probe       gpu-[0000-0003]: 5m ago",
        (
            "  Odd rail         gpu-0001: mlx5_9 on rail 5 carried 0Gb/s while the node's other rails "
            "carried 100Gb/s; on 3 other nodes of the job, this rail keeps up (5m ago)"
        ),
        "  Under suspicion  gpu-0000, gpu-0003: A test of the nodes of job team/llm was requested (5m ago)",
    ]


def test_diagnose_names_the_repairs_in_the_machines_histories():
    reports, now = fake().reports, fake().now

    def history(number, kind, ago, uid=True):
        name = gpu(number)
        one = MachineHistory(node_name=name, node_uid=reports[name].node_uid if uid else None)
        return history_object(f"{kind}-{number}", one.noting(kind, now - timedelta(minutes=ago)))

    class Stored:
        async def items(self, kind):
            yield history(0, Happening.SERVICED, 115)
            yield history(1, Happening.REPLACED, 25, uid=False)
            yield history(1, Happening.RESET, 70, uid=False)  # Of the machine that has gone.
            yield history(2, Happening.SERVICED, 3000)
            yield history(3, Happening.REBOOTED, 1)

    machines = asyncio.run(machines_among(Stored(), {report.node_uid for report in reports.values()}))
    text = described(list(fake().jobs.pods.values()), reports.items(), machines=machines)
    section = text[text.index("Repaired or new") + 15 : text.index("Last probe")]
    assert [line.strip().partition(" ago")[0] for line in section.strip().splitlines()] == [
        "gpu-0003: rebooted after a failure 6m",
        "gpu-0001: was replaced by another machine 30m",
        "gpu-0000: got new GPUs 2h",
    ]


def test_diagnose_does_not_call_the_traffic_even_when_it_has_none():
    text = described(list(fake().jobs.pods.values()), [(gpu(0), ReportStatus())])
    assert "Odd rail         not known" in text and "gpu-[0001-0003]: no report" in text


def test_the_text_does_not_grow_with_the_job():
    first, report = next(iter(fake().jobs.pods.values())), fake().reports[gpu(0)]
    pods = [first | {"spec": first["spec"] | {"nodeName": gpu(2 * n)}} for n in range(100)]
    joined = {gpu(2 * n): START - timedelta(minutes=n) for n in range(100)}
    text = described(pods, [(name, report) for name in joined], joined)
    assert len(text.splitlines()) < 20 and "more nodes, which -o json lists" in text


def test_status_and_explain_show_suspicion_and_jobs_and_the_page_for_providers_does_not():
    text = status(fake())
    assert "Under suspicion: 3 nodes" in text and "  gpu-0001: mlx5_9 on rail 5 carried 0Gb/s" in text
    assert "Jobs on failing nodes\n  team/llm: gpu-0002\n" in text
    assert "Suspect   A test of the nodes of job team/llm was requested" in explained(fake(), gpu(0))
    assert "Jobs      team/llm" in explained(fake(), gpu(2))
    assert "team/llm" not in page_text(fake())


def requested(capsys, *, running=True, result=None, **spec):
    check = CheckView("h100", 1, fake().spec.replace(**spec), fake().status)
    request = JobRequest("team/llm", running, [Part(check, NODES, "now", result)], [])
    show_job_request(request, "text", " --context prod")
    return capsys.readouterr().out, request.exit_code


def test_run_says_what_happens_next(capsys):
    text, code = requested(capsys)
    assert code == 0 and "The job holds the GPUs" in text and "holds no node back" in text
    assert text.endswith("  trainready diagnose --job team/llm --context prod\n")
    assert "nodes that are idle then get the NCCL tests" in requested(capsys, running=False)[0]
    assert "the check is suspended" in requested(capsys, suspend=True)[0]


def test_run_with_wait_calls_no_busy_node_healthy(capsys):
    reports = {name: fake().reports[name] for name in NODES}
    result = RunResult("h100", "now", fake().status, reports, time=fake().now)
    text, code = requested(capsys, result=result)
    assert code == 1 and "gpu-0002: Unhealthy" in text and "Odd rail on gpu-0001" in text
    assert "the host probe found no fault; busy, so no NCCL test" in text and ": Healthy" not in text


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["run"], "Name a check, or a job"),
        (["run", "--job", "llm"], "NAMESPACE/NAME"),
        (["run", "--job", "team/a,b"], "NAMESPACE/NAME"),
        (["run", "--job", "team/llm", "--node", "a"], "cannot go with --node"),
        (["diagnose", "--job", ""], "NAMESPACE/NAME"),
    ],
)
def test_wrong_arguments_are_refused_before_the_cluster_is_reached(arguments, error, tmp_path):
    result = CliRunner().invoke(app, [*arguments, f"--kubeconfig={tmp_path / 'none'}"])
    assert result.exit_code == 2 and error in result.stderr
