"""What the watchers cost, and how soon a hard fault on a busy node is tainted.

python -m benchmarks.watching process      # as root: the real process, on a simulated node's files
python -m benchmarks.watching detection    # a simulated busy fleet, on a real API server
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks.scale import cpu_seconds, peak_mib
from e2e.api import NODES, WATCHER_PODS
from e2e.sim_cluster import SimCluster, fault, gpu
from tests.probe.on_disk import running_watcher, write_sysfs

QUIET_SECONDS = 60
FAULTS = (
    {"kind": "xid", "code": 79},
    {"kind": "link-down"},
    {"kind": "xid", "code": 48},
    {"kind": "link-speed"},
    {"kind": "gpu-missing"},
    {"kind": "nic-firmware"},
)


def process(directory: Path, seconds: int, profile: str) -> dict[str, object]:
    """The watcher with the kubelet's probe each second, after it has reported a link's loss and return."""
    write_sysfs(directory, profile)
    states = directory.glob("sys/class/infiniband/mlx5*/ports/1/state")
    state = min(path for path in states if "ACTIVE" in path.read_text())
    with running_watcher(directory) as watcher:
        watcher.process.stdout.readline()
        for text in ("1: DOWN\n", "4: ACTIVE\n"):
            state.write_text(text)
            watcher.process.stdout.readline()
        pid, started = watcher.process.pid, time.monotonic()
        before = cpu_seconds(pid)
        while time.monotonic() - started < seconds:
            watcher.readiness()
            time.sleep(1)
        share = (cpu_seconds(pid) - before) / (time.monotonic() - started)
        return {"profile": profile, "peak MiB": round(peak_mib(pid), 1), "CPU %": round(100 * share, 2)}


def writes(sim: SimCluster) -> Counter[str]:
    """Everybody's writes so far, by resource. The audit log leaves out the simulator's, which are few."""
    entries = map(json.loads, (sim.directory / "audit.log").read_text().splitlines())
    made = (e for e in entries if e["verb"] not in ("get", "list", "watch") and "objectRef" in e)
    return Counter(entry["objectRef"]["resource"] for entry in made)


def detection(sim: SimCluster, nodes: int, faults: int) -> dict[str, object]:
    names = [gpu(number) for number in range(nodes)]
    sim.start(nodes=nodes, nodesPerBlock=32, busy=names, auditLog=True)
    sim.use_operator()
    sim.create(remediation={"maxTainted": "100%"})

    def at_rest() -> bool:
        running = sum(pod["status"]["phase"] == "Running" for pod in sim.api.items(WATCHER_PODS))
        return running == nodes and sim.status().get("lastRun") and not sim.status().get("run")

    sim.wait("the first run and the watchers", at_rest, seconds=3600, poll=2)
    time.sleep(20)
    before, pods = writes(sim), sim.api.record(WATCHER_PODS)
    time.sleep(QUIET_SECONDS)
    quiet = dict(writes(sim) - before) | {"watcher pods": len(pods.events())}

    random, present, delays = Random(0), [], []
    for number, name in enumerate(random.sample(names, faults)):
        kind = FAULTS[number % len(FAULTS)]
        rail = {"rail": random.randrange(8)} if kind["kind"].startswith(("link", "nic")) else {}
        present.append(fault(node=name, **kind, **rail))
        started = time.monotonic()
        sim.change_fleet(faults=list(present))
        sim.wait("the taint", lambda name=name: sim.api.get(f"{NODES}/{name}")["spec"].get("taints"))
        delays.append(time.monotonic() - started)
    return {
        "nodes": nodes,
        f"writes in {QUIET_SECONDS} quiet seconds": quiet,
        "under 10 s": f"{sum(delay < 10 for delay in delays)} of {faults}",
        "median s": round(statistics.median(delays), 1),
        "longest s": round(max(delays), 1),
        "healthy nodes tainted": len(sim.taints().keys() - {one["node"] for one in present}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("process", "detection"))
    parser.add_argument("--profile", default="h100-ib")
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--nodes", type=int, default=256)
    parser.add_argument("--faults", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if options.what == "process":
            print(json.dumps(process(Path(directory), options.seconds, options.profile)))
            return
        sim = SimCluster(Path(directory))
        try:
            print(json.dumps(detection(sim, options.nodes, options.faults)))
        finally:
            sim.close()


if __name__ == "__main__":
    main()
