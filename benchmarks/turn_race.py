"""Whether a turn wins a freed node from a waiting job, on the simulator's real kube-scheduler.

python -m benchmarks.turn_race
"""

import argparse
import tempfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from e2e.api import OUR_PODS
from e2e.sim_cluster import SimCluster, gpu
from e2e.turns import PODS, end, node_of, runs, start, turn_pods, wait_until_reserved
from e2e.waiting import pod_spec
from trainready.checks.task import OperatorSettings
from trainready.reconcile.turn_view import Role, TurnPod
from trainready.reconcile.turns.pods import manifest

OTHER_PODS = 4


def fill(sim: SimCluster, nodes: int) -> None:
    sim.api.delete(f"{PODS}?gracePeriodSeconds=0")
    start(sim, "first", nodes)
    sim.wait("the first job", lambda: len(node_of(sim, "first")) == nodes)


def other_pods_end(sim: SimCluster) -> None:
    """Each pod that ends has the scheduler try the Pending ones again, which lengthens their backoff."""
    for number in range(OTHER_PODS):
        sim.api.create(PODS, {"metadata": {"name": f"other-{number}"}, "spec": pod_spec(0, nodeName=gpu(0))})
        sim.api.delete(f"{PODS}/other-{number}?gracePeriodSeconds=0")
        sim.wait("the scheduler", lambda number=number: not sim.api.get(f"{PODS}/other-{number}"))


def by_priority_alone(sim: SimCluster, nodes: int, pinned: bool) -> int:
    """The nodes that a Pending pod of the highest priority wins if it is not nominated."""
    fill(sim, nodes)
    pod = TurnPod("check", "uid", Role.RESERVATION, "", "", 8)
    for number in range(nodes):
        body = manifest(OperatorSettings(), replace(pod, node=gpu(number)), timedelta(minutes=1))
        del body["metadata"]["ownerReferences"]
        sim.api.create(OUR_PODS, body)
    race(sim, nodes, pinned)

    def won() -> set[str]:
        return {one["spec"].get("nodeName") for one in turn_pods(sim, "reservation")} - {None}

    sim.wait("every node to be taken", lambda: len(won() | node_of(sim, "next")) == nodes)
    count = len(won())
    sim.api.delete(f"{OUR_PODS}?labelSelector=trainready.io/turn&gracePeriodSeconds=0")
    return count


def race(sim: SimCluster, nodes: int, pinned: bool) -> None:
    other_pods_end(sim)
    start(sim, "next", list(map(gpu, range(nodes))) if pinned else nodes)
    end(sim, "first")


def with_the_operator(sim: SimCluster, nodes: int, pinned: bool) -> int:
    """The nodes that have passed all their tests when the waiting job has them."""
    fill(sim, nodes)
    sim.create(minHealthy=1, reserve={"maxNodes": "100%"}, hostProbe={"watch": False})
    wait_until_reserved(sim, nodes)
    race(sim, nodes, pinned)
    sim.wait("the next job", lambda: runs(sim, "next", nodes))
    count = sim.status()["nodes"]["healthy"]
    sim.delete()
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        sim = SimCluster(Path(directory))
        try:
            sim.start(nodes=options.nodes)
            for contender in (by_priority_alone, with_the_operator):
                if contender is with_the_operator:
                    sim.use_operator()
                for pinned in (False, True):
                    won = sum(contender(sim, options.nodes, pinned) for _ in range(options.rounds))
                    pods = "pinned" if pinned else "free"
                    print(
                        f"{contender.__name__}, {pods}: {won} of {options.nodes * options.rounds}", flush=True
                    )
        finally:
            sim.close()


if __name__ == "__main__":
    main()
