"""The loop of repair on a real API server, with a stand-in for NodeHealthCheck."""

import json
from datetime import UTC, datetime

import pytest

from e2e.api import HISTORIES, NODES, Refused
from e2e.sim_cluster import fault, gpu
from tests.reconcile.repair.fleets import REBOOT, REPLACE
from tests.reconcile.repair.node_health_check import FENCE, NodeHealthCheck

BAD = gpu(1)
LOST_GPU = fault("xid", 1, code=79)
LABELS = {"Reboot": {"example.com/reboot": "true"}, "Replace": {"example.com/replace": "XID"}}
SPEC = {"minHealthy": 1, "hostProbe": {"window": "1s"}, "repair": {"labels": LABELS}}


def conditions_of(node):
    return {c["type"]: (c["status"], c.get("lastTransitionTime")) for c in node["status"]["conditions"]}


def repair_marks(node):
    marks = {*node["metadata"]["labels"], *node["metadata"].get("annotations", ())}
    marks &= {"example.com/reboot", "example.com/replace", "trainready.io/repair"}
    return marks | {
        kind for kind, (status, _) in conditions_of(node).items() if status == "True" and "Needed" in kind
    }


class SimNodes:
    """The simulated cluster as the stand-in sees it."""

    def __init__(self, sim, *, cures):
        self.sim, self.cures, self.boots = sim, cures, 0

    def conditions(self):
        return {
            node["metadata"]["name"]: {
                kind: (status, time and datetime.fromisoformat(time))
                for kind, (status, time) in conditions_of(node).items()
            }
            for node in self.sim.api.items(NODES)
        }

    def fence(self, name, on):
        def patched():
            node = self.sim.node(name)
            taints = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != FENCE["key"]]
            spec = {"unschedulable": on, "taints": taints + [FENCE] * on}
            metadata = {"resourceVersion": node["metadata"]["resourceVersion"]}
            try:
                return self.sim.api.patch(f"{NODES}/{name}", {"metadata": metadata, "spec": spec})
            except Refused as refusal:
                assert refusal.status == 409

        self.sim.wait("the fence", patched)

    def reboot(self, name):
        self.boots += 1
        self.sim.change_fleet(
            faults=[] if self.cures else [LOST_GPU], overrides={name: {"reboots": self.boots}}
        )


def until(sim, system, what, condition):
    sim.wait(what, lambda: system.reconcile(datetime.now(UTC)) or condition())


@pytest.mark.exhaustive
def test_a_lost_gpu_is_rebooted_and_proven_through_the_repair_system_s_fence(sim):
    sim.set_fleet(nodes=3, faults=[LOST_GPU])
    system = NodeHealthCheck(SimNodes(sim, cures=True), duration=1, healthy_delay=-1)
    sim.run(**SPEC)
    sim.wait("the request", lambda: REBOOT in repair_marks(sim.node(BAD)))
    assert "example.com/reboot" in repair_marks(sim.node(BAD)) and sim.taints() == {BAD: "GPUHardwareError"}
    assert "Reboot for GPUHardwareError: Requested" in sim.cli("explain", BAD).stdout

    until(sim, system, "the release", lambda: not sim.taints())

    node = sim.node(BAD)
    assert system.reboots == [BAD] and not repair_marks(node) and conditions_of(node)[REBOOT][0] == "False"
    assert node["spec"]["unschedulable"] and sim.taints(FENCE["key"]).keys() == {BAD}
    sim.delete()
    assert REBOOT not in conditions_of(sim.node(BAD))
    (machine,) = json.loads(sim.cli("machines", "-o", "json").stdout)["machines"]
    assert [event["type"] for event in machine["events"]] == [
        "Failed",
        "RepairRequested",
        "Rebooted",
        "Passed",
    ]


@pytest.mark.exhaustive
def test_two_reboots_in_vain_end_in_a_replacement_across_a_kill_and_a_new_name(sim):
    sim.set_fleet(nodes=3, faults=[LOST_GPU])
    system = NodeHealthCheck(SimNodes(sim, cures=False), duration=0)
    sim.run(**SPEC)
    until(sim, system, "the replacement", lambda: REPLACE in repair_marks(sim.node(BAD)))
    assert system.reboots == [BAD, BAD]

    asked = conditions_of(sim.node(BAD))[REPLACE]
    sim.api.patch(f"{NODES}/{BAD}", {"metadata": {"labels": {"example.com/replace": None}}})
    sim.stop_operator(kill=True)
    sim.use_operator()
    sim.run_again(nodes=[BAD])
    assert conditions_of(sim.node(BAD))[REPLACE] == asked
    assert repair_marks(sim.node(BAD)) == {REPLACE, "trainready.io/repair"}

    sim.change_fleet(renamed={BAD: "spare"}, overrides={}, faults=[fault("xid", "spare", code=79)])
    sim.wait("the request", lambda: (node := sim.node("spare")) and REPLACE in repair_marks(node))
    assert len(sim.api.items(HISTORIES)) == 1
    assert f"It was {BAD} before." in sim.cli("explain", "spare").stdout

    sim.stop_operator()
    assert sim.cli("release", "spare").returncode == 0
    assert not repair_marks(sim.node("spare"))


@pytest.mark.parametrize(
    ("labels", "says"),
    [
        ({"not a key": "true"}, "must have label keys"),
        ({"a" * 254 + "/b": "true"}, "must have label keys"),
        ({"node-restriction.kubernetes.io/trusted": "true"}, "must have no key under"),
        ({"example.com/reboot": "not a value"}, "should match"),
    ],
)
def test_the_api_server_refuses_a_label_that_could_not_be_set(bare_sim, labels, says):
    with pytest.raises(Refused, match=says):
        bare_sim.create(repair={"labels": {"Reboot": labels}})
