"""The operator's pair job through real sshd, Open MPI, DNS and verbs. One node plays both members."""

import re

from e2e.real_node.cluster import template
from e2e.real_node.vm.build import TESTS_IMAGE
from e2e.real_node.vm.pods import EVERY_NIC, GPU
from e2e.real_node.vm.qemu import NODE
from trainready.api.spec import CheckSpec, Collective
from trainready.api.status import Stage
from trainready.api.trial import Purpose
from trainready.checks.nccl.check import read_launcher_log
from trainready.checks.nccl.job import mpi_job
from trainready.checks.nccl.steps import Plan
from trainready.checks.pods import on_nodes
from trainready.checks.registry import TESTS
from trainready.checks.task import OperatorSettings, Task
from trainready.checks.template import cut_down
from trainready.facts.network.layout import Rail
from trainready.parsers.nccl.launcher import LauncherLog
from trainready.parsers.network.perftest import parse_perftest

NAME = "pair"
MEMBERS = ("0", "1")
NICS = ("0000:43:00.0", "0000:83:00.0")
TASK = Task("none", "none", "run", TESTS[Stage.TRIALS], MEMBERS, round=2, purpose=Purpose.PAIR)
COUNT = "cat /sys/class/net/rail1/statistics/tx_bytes /sys/class/net/rail0/statistics/rx_bytes"


def pair_job():
    job = template({GPU: 1, EVERY_NIC: 1})
    # Soft-RoCE has a place on the PCI bus only through its interface, which a pod's own /sys hides.
    job["spec"]["volumes"].append({"name": "sys", "hostPath": {"path": "/sys"}})
    job["spec"]["containers"][0]["volumeMounts"].append(
        {"name": "sys", "mountPath": "/sys", "readOnly": True}
    )
    spec = CheckSpec.model_validate({"nccl": {"image": TESTS_IMAGE}})
    rail = Rail(0, NICS[0], "rxe0", None, None, gpu=0, distance="PIX", numa_node=0)
    # The stand-in stays under this floor, which makes the launcher go on to the rail and to ib_write_bw.
    plan = Plan(Purpose.PAIR, MEMBERS, 1, {Collective.ALL_REDUCE: 200}, rail_floor=200, rails=[rail])
    body = mpi_job(OperatorSettings(), TASK, spec, cut_down(job, ()), plan)

    body["metadata"] = {"name": NAME}
    for replicas in body["spec"]["mpiReplicaSpecs"].values():
        replicas["template"]["metadata"] = {}
        pod = replicas["template"]["spec"]
        pod["affinity"] = on_nodes([NODE])
        for variable in pod["containers"][0]["env"]:
            if variable["name"] == "TRAINREADY_NODE":
                index = "metadata.labels['training.kubeflow.org/replica-index']"
                variable["valueFrom"]["fieldRef"]["fieldPath"] = index
            if variable["name"] == "TRAINREADY_STEPS":
                # The second member's end of the rail is the other NIC, so that the data crosses a link.
                variable["value"] = variable["value"].replace(
                    f"all/0/{NICS[0]}", f"0/0/{NICS[0]},1/0/{NICS[1]}"
                )
    return body


def test_the_launcher_reaches_both_workers_and_moves_rdma_traffic(cluster, guest, check):
    before = list(map(int, guest(COUNT).split()))
    cluster.create(pair_job())

    def launcher():
        return next((name for name in cluster.pods.now if name.startswith(f"{NAME}-launcher-")), None)

    name = cluster.wait("the launcher", launcher)
    phase = cluster.pod_in(name, "Succeeded", "Failed")["status"]["phase"]
    log = cluster.kubectl("logs", name)
    print(log)
    assert phase == "Succeeded"

    for member in MEMBERS:
        worker = f"{NAME}-worker-{member}"
        assert f"worker {member} hostname={worker} interface=eth0 {NICS[0]}=rxe0 {NICS[1]}=rxe1" in log
        assert re.search(rf"^\[together/AllReduce 1\] {worker}:\d+:.* via NET/", log, re.MULTILINE)
    trial = read_launcher_log(TASK, LauncherLog.read(log), gpus=1)["1"]
    assert trial.problem is None
    assert [(step.bus_bandwidth, step.crashes) for step in trial.together] == [((100, 100, 100), 0)]
    assert (trial.transport, trial.gdr) == ("IB", True)

    assert "[pair/0,1/write/0 41] exit 0" in log
    (written,) = parse_perftest(re.findall(r"^\[pair/0,1/write/0 41\] (.*)", log, re.MULTILINE))
    assert written.device == "rxe1"
    assert [(rail.rail, rail.bus_bandwidth) for rail in trial.rails] == [(0, 100)]
    sent, received = (int(now) - then for now, then in zip(guest(COUNT).split(), before, strict=True))
    assert min(sent, received) > 1 << 20, "at least one of its messages crossed the link"
