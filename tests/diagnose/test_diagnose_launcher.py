"""The log of a test that was repeated by hand."""

import pytest

from tests.diagnose.outputs import diagnose
from tests.engine.bench import launcher_output
from trainready.api.spec import CheckSpec, Collective
from trainready.api.status import Stage
from trainready.api.trial import Purpose
from trainready.facts.layout import Rail
from trainready.rig.job import mpi_job
from trainready.rig.steps import Plan
from trainready.rig.task import Rig, Task
from trainready.rig.template import cut_down

RAILS = [Rail(n, f"0000:1{n}:00.0", f"mlx5_{n}", 400, 400, n, "PIX", 0) for n in range(8)]


def log(*faults, nodes=("a", "b")):
    purpose = Purpose.PAIR if len(nodes) > 1 else Purpose.LOOPBACK
    plan = Plan(purpose, nodes, 8, {Collective.ALL_REDUCE: 300}, rail_floor=35, rails=RAILS)
    task = Task("check", "uid", "run", Stage.TRIALS, nodes, round=2, purpose=purpose)
    container = {"name": "trainer", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    template = cut_down({"spec": {"containers": [container]}}, ())
    return launcher_output(mpi_job(Rig(), task, CheckSpec(), template, plan), faults)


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


def test_a_rail_that_is_slow_at_both_ends_blames_no_node():
    assert failures(log(slow_nic("*"))) == [("BusBandwidthLow", "Fabric", None, 5)]


@pytest.mark.parametrize("nodes", [("a",), ("a", "b")])
def test_gdr_off_is_named_and_a_healthy_test_fails_nothing(nodes):
    assert [found[0] for found in failures(log({"kind": "gdr-off", "node": "a"}, nodes=nodes))] == ["GDROff"]
    assert not failures(log(nodes=nodes))


def test_a_launcher_that_gave_up_says_why():
    (cited,) = diagnose("[rig 0] problem the image has no mpirun on its PATH\n").findings
    assert cited.finding.reason == "NotMeasured" and "no mpirun" in cited.finding.message
