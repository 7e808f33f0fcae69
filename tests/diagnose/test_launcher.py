"""The log of a test that was repeated by hand."""

import pytest

from tests.diagnose.outputs import diagnose, said
from tests.reconcile.pod_output import launcher_output
from tests.search.launcher import table
from trainready.api.spec import CheckSpec, Collective
from trainready.api.status import Stage
from trainready.api.trial import Purpose, Trial
from trainready.checks.nccl.job import mpi_job
from trainready.checks.nccl.steps import Plan
from trainready.checks.registry import TESTS
from trainready.checks.task import OperatorSettings, Task
from trainready.checks.template import cut_down
from trainready.facts.network.layout import Rail
from trainready.parsers.nccl.launcher import LauncherLog, read_trials
from trainready.rules.nccl.floors import Floors
from trainready.rules.pipeline import TrialEvidence, evaluate

RAILS = [Rail(n, f"0000:1{n}:00.0", f"mlx5_{n}", 400, 400, n, "PIX", 0) for n in range(8)]


def log(*faults, nodes=("a", "b")):
    purpose = Purpose.PAIR if len(nodes) > 1 else Purpose.LOOPBACK
    plan = Plan(
        purpose, nodes, 8, {Collective.ALL_REDUCE: 300}, loopback_floor=35, rail_floor=35, rails=RAILS
    )
    task = Task("check", "uid", "run", TESTS[Stage.TRIALS], nodes, round=2, purpose=purpose)
    container = {"name": "trainer", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    template = cut_down({"spec": {"containers": [container]}}, ())
    return launcher_output(mpi_job(OperatorSettings(), task, CheckSpec(), template, plan), faults)


def failures(text):
    found = (cited.finding for cited in diagnose(text).findings)
    return [(f.reason, f.scope, f.node, f.rail) for f in found if f.fails]


def slow_nic(node):
    return {"kind": "nic-slow", "node": node, "rail": 5, "factor": 0.5}


@pytest.mark.parametrize("prefix", ["", "[pod/by-hand-launcher/launcher] "])
@pytest.mark.parametrize("node", ["a", "b"])
def test_a_slow_nic_is_named_and_its_loopback_is_not_taken_for_nvlink(node, prefix):
    text = "".join(f"{prefix}{line}\r\n" for line in log(slow_nic(node)).splitlines())
    assert failures(text) == [("BusBandwidthLow", "Node", node, 5)]


def test_the_log_of_a_whole_group_names_the_node_and_its_rail():
    assert failures(log(slow_nic("c"), nodes=tuple("abcdef"))) == [("BusBandwidthLow", "Node", "c", 5)]


def test_a_rail_that_is_slow_at_both_ends_blames_no_node():
    assert failures(log(slow_nic("*"))) == [("BusBandwidthLow", "Fabric", None, 5)]


@pytest.mark.parametrize("nodes", [("a",), ("a", "b")])
def test_gdr_off_is_named_and_a_healthy_test_fails_nothing(nodes):
    assert [found[0] for found in failures(log({"kind": "gdr-off", "node": "a"}, nodes=nodes))] == ["GDROff"]
    assert not failures(log(nodes=nodes))


def test_a_launcher_that_gave_up_says_why():
    (cited,) = diagnose("[rig 0] problem the image has no mpirun on its PATH\n").findings
    assert cited.finding.reason == "NotMeasured" and "no mpirun" in cited.finding.message


def written(**steps):
    """Each step's tries: a figure, or None for a hang."""
    lines = ["[rig 0] worker a hostname=a", "[rig 0] worker b hostname=b"]
    labels = {"ring": "together/AllReduce", "a": "loopback/a", "b": "loopback/b", "inside": "alone/a"}
    for step, tries in steps.items():
        lines.append(f"[rig 0] floor {labels[step]} {35 if step in 'ab' else 300}")
        for number, busbw in enumerate(tries, 1):
            text = (
                [*table(["a", "b"], 8, busbw), "exit 0"]
                if busbw
                else [*table(["a", "b"], 8, 0)[:-3], "exit 110"]
            )
            lines += [f"[{labels[step]} {number}] {line}" for line in text]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("steps", "found", "words"),
    [
        ({"ring": [190, 190, 370], "a": [24, 48, 24], "b": [48]}, ("BusBandwidthLow", "Node", "a"), "2 of 3"),
        ({"ring": [None, None], "a": [48], "b": [None, None]}, ("NCCLFailed", "Node", "b"), "2 of 2"),
        ({"ring": [None, None], "a": [48]}, ("NCCLFailed", "Fabric", None), "any of a, b"),
        ({"ring": [150, 150, 150], "a": [48], "b": [48]}, ("BusBandwidthLow", "Fabric", None), "an uplink"),
        ({"ring": [None, 370, 370], "a": [48], "b": [48]}, ("NotMeasured", "Node", None), "passed on 2 of 3"),
    ],
)
def test_every_try_counts(steps, found, words):
    (cited,) = diagnose(written(**steps)).findings
    assert (cited.finding.reason, cited.finding.scope, cited.finding.node) == found
    assert words in cited.finding.message and cited.finding.fails == (found[0] != "NotMeasured")


def test_one_good_try_of_three_inside_a_node_asks_for_another_test():
    found = [cited.finding for cited in diagnose(written(inside=[150, 150, 470], ring=[370])).findings]
    (warning,) = [one for one in found if one.severity == "Warning"]
    assert "inside a neither passed nor failed" in warning.message and "Repeat" in warning.fix


def test_an_mpirun_that_reached_nobody_is_quoted():
    text = written() + "\n[together/AllReduce 1] ssh: Connection refused\n[together/AllReduce 1] exit 255"
    (cited,) = diagnose(text).findings
    assert cited.finding.reason == "NotMeasured" and "Connection refused" in cited.finding.message


@pytest.mark.parametrize(
    ("tries", "reasons"),
    [
        ([470], []),
        ([150, 470, 470], []),
        ([None, 470, 470], []),
        ([150], []),
        ([150, 150, 470], []),
        ([150, None, 470], []),
        ([150, 150, 150, 470, 470], []),
        ([150, 150, 150], ["NodeBandwidthLow"]),
        ([None, 470, None], []),
        ([None, None], []),
    ],
)
def test_the_operator_and_diagnose_judge_the_same_tries_alike(tries, reasons):
    text = written(inside=tries, ring=[370])
    blank = Trial(job="job", round=1, purpose="Pair", members=("a", "b"))
    trial = read_trials(LauncherLog.read(text), blank, blank.members)["a"]
    floors = Floors({}, 300, 35, 35, 1, {}, "", 8)
    assessment = evaluate(TrialEvidence([trial], floors, {}, 0, others_ran=any(tries)))
    assert [f.reason for f in assessment.findings] == [found[0] for found in failures(text)] == reasons


@pytest.mark.parametrize(("gbits", "slow"), [(196, True), (359, True), (361, False), (392, False)])
def test_ib_write_bw_is_judged_alike_in_a_launchers_log_and_by_itself(gbits, slow):
    output = ["RDMA_Write BW Test", "#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]"]
    output.append(f"1048576 70000 0.00 {gbits} 0.046")
    assert said(diagnose("\n".join(output), link_gbps=400)) == ["RDMABandwidthLow"] * slow
    written = "".join(f"\n[pair/a,b/write/5 41] {line}" for line in (*output, "exit 0"))
    message = diagnose(log(slow_nic("a")) + written).cause.finding.message
    assert f"ib_write_bw {gbits}Gb/s" in message and ("RDMABandwidthLow" in message) == slow
