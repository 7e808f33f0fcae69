"""One faulty fleet, its right answer, and what must hold at every instant on the way there."""

from collections import Counter

from e2e.api import CHECKS, MPI_JOBS, NODES, REPORTS, TEST_PODS
from e2e.sim_cluster import fault, gpu

FAULTS = [
    fault("link-speed", 1, rail=2, gbps=100),
    fault("gdr-off", 3),
    fault("nic-slow", 5, rail=5, factor=0.5),
]
FAULTY = {gpu(1), gpu(3), gpu(5)}
BUDGET = 2
QUICK_LEASE = ("--lease-seconds", "4")


class ChaosRun:
    def __init__(self, sim, **fleet):
        self.sim = sim
        sim.set_fleet(nodes=7, faults=FAULTS, **fleet)
        self.start_recording()
        sim.create(nccl={"groupSize": 3}, minHealthy=4, remediation={"maxTainted": BUDGET})

    def start_recording(self):
        self.recordings = {path: self.sim.api.record(path) for path in (NODES, TEST_PODS, MPI_JOBS)}

    def progress(self):
        """A number that grows with each write to the check or its reports."""
        items = self.sim.api.items(REPORTS) + self.sim.api.items(CHECKS)
        return max(int(item["metadata"]["resourceVersion"]) for item in items)

    def finished(self):
        return "lastRun" in self.sim.status()

    def verify(self, *, nothing_repeated=True):
        sim = self.sim
        ready = sim.answer()
        assert sim.verdicts() == {gpu(n): "Unhealthy" if gpu(n) in FAULTY else "Healthy" for n in range(7)}
        assert sim.reasons() == {gpu(1): ["LinkSpeedLow"], gpu(3): ["GDROff"], gpu(5): ["BusBandwidthLow"]}
        assert sim.taints() == {gpu(1): "LinkSpeedLow", gpu(3): "GDROff"}
        assert ready["reason"] == "TaintBudgetExceeded"

        tainted = set()
        for _, node in self.recordings[NODES].events():
            has_ours = any(
                taint["key"].startswith("trainready.io/") for taint in node["spec"].get("taints", ())
            )
            (tainted.add if has_ours else tainted.discard)(node["metadata"]["name"])
            assert tainted <= FAULTY and len(tainted) <= BUDGET
        for path in (TEST_PODS, MPI_JOBS) if nothing_repeated else ():
            events = self.recordings[path].events()
            made = Counter(item["metadata"]["name"] for kind, item in events if kind == "ADDED")
            assert set(made.values()) == {1}, made.most_common(3)
        sim.wait("the pods and MPIJobs to go", lambda: not sim.leftovers())

    def kill_at_random(self, rng, most):
        """SIGKILL the operator after a random number of writes, again and again. Returns how often."""
        sim, kills = self.sim, 0
        while kills < most:
            sim.use_operator(*QUICK_LEASE)
            for _ in range(rng.randint(1, 6)):
                seen = self.progress()
                sim.wait("a write", lambda seen=seen: self.progress() > seen or self.finished(), poll=0.005)
            if self.finished():
                break
            sim.stop_operator(kill=True)
            kills += 1
        sim.use_operator(*QUICK_LEASE)
        return kills
