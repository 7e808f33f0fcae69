"""The operator's cost for one full run over a simulated fleet, and then with nothing due.

    python -m benchmarks.scale 50 500 5000

The simulator shares the machine and takes most of the time, so only the operator's own figures carry over.
"""

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

from e2e.api import WATCHER_PODS
from e2e.sim_cluster import SimCluster, fault, gpu

NODE_BYTES = 25_000
IDLE_SECONDS = 30
READS = ("get", "list", "watch")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def requests(sim: SimCluster) -> Counter[str]:
    """The operator's requests so far, from the API server's audit log."""
    counted: Counter[str] = Counter()
    for path in sim.directory.rglob("audit*.log"):
        for line in path.read_text().splitlines():
            entry = json.loads(line)
            if entry["user"]["username"].endswith(":trainready") and entry["stage"] == "ResponseComplete":
                lease = entry.get("objectRef", {}).get("resource") == "leases"
                counted["lease" if lease else "read" if entry["verb"] in READS else "write"] += 1
    return counted


def measure(
    sim: SimCluster, nodes: int, busy: float, qps: float | None, profile: Path | None
) -> dict[str, object]:
    bad = [fault("nic-slow", n, rail=n % 8, factor=0.5) for n in range(7, nodes, 100)]
    limits = {"mpiOperatorQps": qps} if qps else {}
    training = [gpu(n) for n in range(round(nodes * (1 - busy)), nodes)]
    bad = [found for found in bad if found["node"] not in training]
    sim.start(
        nodes=nodes,
        nodesPerBlock=32,
        nodeBytes=NODE_BYTES,
        auditLog=True,
        faults=bad,
        busy=training,
        **limits,
    )
    prelude = ""
    if profile:
        prelude = "import atexit, cProfile, time; p = cProfile.Profile(time.thread_time); p.enable(); "
        prelude += f"atexit.register(p.dump_stats, {str(profile)!r})"
    sim.use_operator("--lease-seconds", "60", prelude=prelude)
    pid = sim.operator.pid
    sim.wait("the operator", lambda: "Leading" in sim.log("operator"))
    at_start, started = cpu_seconds(pid), time.monotonic()

    # One probe interval must cover the slowest run, or the idle phase would not be idle.
    sim.create(hostProbe={"interval": "12h"})
    status = sim.wait("a verdict", lambda: (s := sim.status()).get("lastRun") and s, seconds=6 * 3600, poll=1)
    seconds, cpu, made = time.monotonic() - started, cpu_seconds(pid) - at_start, requests(sim)
    tainted, faulty = set(sim.taints()), {found["node"] for found in bad}
    result = {
        "nodes": nodes,
        "healthy": status["nodes"]["healthy"],
        "watchers": sum(pod["status"]["phase"] == "Running" for pod in sim.api.items(WATCHER_PODS)),
        "bad nodes tainted": f"{len(tainted & faulty)} of {len(faulty)}",
        "healthy nodes tainted": len(tainted - faulty),
        "rounds": status["lastRun"]["rounds"],
        "MPIJobs": status["lastRun"]["mpiJobs"],
        "seconds to verdict": round(seconds),
        "peak MiB": round(peak_mib(pid)),
        "CPU seconds": round(cpu, 1),
        "CPU ms per node": round(1000 * cpu / nodes),
        "requests per node": round((made["read"] + made["write"]) / nodes, 1),
        "status bytes": len(json.dumps(status)),
    }

    # Tainted nodes are retested within a minute, and a suspended check has nothing due.
    sim.edit(suspend=True)
    sim.wait("rest", lambda: not sim.status().get("run") and not sim.leftovers(), seconds=3600, poll=1)
    time.sleep(5)
    cpu, made = cpu_seconds(pid), requests(sim)
    time.sleep(IDLE_SECONDS)
    result["idle CPU %"] = round(100 * (cpu_seconds(pid) - cpu) / IDLE_SECONDS, 2)
    result["idle writes"] = requests(sim)["write"] - made["write"]
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="+")
    parser.add_argument(
        "--mpi-operator-qps", type=float, help="hold the simulated MPIJob controller to this rate"
    )
    parser.add_argument("--busy", type=float, default=0, help="the share of the nodes that run a job")
    parser.add_argument("--profile", type=Path, help="write a cProfile of the operator's event loop here")
    options = parser.parse_args()
    for nodes in options.nodes:
        with tempfile.TemporaryDirectory() as directory:
            sim = SimCluster(Path(directory))
            try:
                print(
                    json.dumps(measure(sim, nodes, options.busy, options.mpi_operator_qps, options.profile)),
                    flush=True,
                )
            finally:
                sim.close()


if __name__ == "__main__":
    main()
