"""What turns between jobs give and cost in a full cluster: the operator's own decisions, in virtual time.

python -m benchmarks.turns
"""

import argparse
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from statistics import mean, median

from tests.reconcile.fake_cluster import KEYS, slow_nic
from tests.reconcile.queued_cluster import QueuedCluster
from tests.reconcile.turns.promises import TurnPromises
from trainready.api.status import Stage
from trainready.reconcile.actions import SaveReport

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
MAX_AGE = DAY
SAMPLE = timedelta(minutes=10)
POD_START, HOST_PROBE_WINDOW, JOB_START, ONE_TRY = 10, 10, 30, 15
"""Seconds. They are assumed, and a test's image is on the node."""
_TRY_ENDS = re.compile(r"^\[(\S+) (\d+)\] exit", re.MULTILINE)
_IDENTITY = re.compile(r'"(serial|uuid|guid)":"[^"]*"')
_NODES = re.compile(r"gpu-[\d,gpu-]+")


def seconds_of(task, output):
    """How long a task takes. Tries that differ only in their nodes run side by side."""
    if not task.is_job:
        return POD_START + HOST_PROBE_WINDOW * (task.stage is Stage.HOST_PROBE)
    return JOB_START + ONE_TRY * len({(_NODES.sub("", step), n) for step, n in _TRY_ENDS.findall(output)})


class FullCluster(QueuedCluster):
    """Every probe finds the same sound node, without its serial numbers, so a fault shows only in NCCL."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.fleet["neighbors"], self.seconds_of, self._probes = False, seconds_of, {}

    def _output(self, task, manifest):
        if task.is_job:
            return super()._output(task, manifest)
        if task.holds_gpus not in self._probes:
            self._probes[task.holds_gpus] = _IDENTITY.sub(r'"\1":null', super()._output(task, manifest))
        return self._probes[task.holds_gpus]

    def apply(self, action):
        """Stores a report as it is, which is faster than through its JSON."""
        if isinstance(action, SaveReport):
            self.reports[action.node] = action.status
        else:
            super().apply(action)


@dataclass
class Fault:
    node: str
    began: datetime
    tainted: datetime | None = None


class Week:
    """A cluster that is full before the check is made, so that no node starts with a pass."""

    def __init__(self, options, max_nodes):
        spec = {"reserve": {"maxNodes": max_nodes}, "hostProbe": {"interval": options.interval}}
        self.cluster = cluster = FullCluster(options.nodes, per_block=32, **spec)
        cluster.operator_is_dead = True
        sizes, hours = [1, options.nodes // 4], [3600, 12 * 3600]
        cluster.fill(
            options.seed, nodes=sizes, seconds=hours, failing=options.failing, backfill=options.backfill
        )
        cluster.wait(days=1).operator_is_dead = False
        self.start, self.end = cluster.now, cluster.now + options.days * DAY
        self.promises, self.covered, self.busy = TurnPromises(cluster), [], []
        self.faults, self.wrong = [], set()

    def run(self, nics=0, seed=0):
        """`nics` turn slow at random times, not on the first or last day. Each is repaired once tainted."""
        cluster, rng = self.cluster, Random(seed)
        samples = range(DAY // SAMPLE, (self.end - self.start - MAX_AGE) // SAMPLE)
        onsets = [self.start + SAMPLE * rng.choice(samples) for _ in range(nics)]
        while cluster.now < self.end:
            for _ in range(onsets.count(cluster.now)):
                self._break(rng)
            cluster.wait(seconds=SAMPLE.total_seconds())
            self._repair()
            del cluster.created[:]
            if cluster.now >= self.start + DAY:
                passes = (report.last_pass_time for report in cluster.reports.values())
                self.covered.append(
                    sum(bool(at) and cluster.now - at < MAX_AGE for at in passes) / len(cluster.nodes)
                )
                self.busy.append(
                    sum(one.job.nodes for one in cluster.admitted if one.started) / len(cluster.nodes)
                )
        return self

    def _fenced(self):
        return self.cluster.taints().keys() | self.cluster.taints(KEYS.impaired).keys()

    def _break(self, rng):
        cluster = self.cluster
        faults = cluster.fleet["faults"]
        name = rng.choice(sorted(cluster.nodes.keys() - self._fenced() - {fault["node"] for fault in faults}))
        cluster.set_faults(
            *faults, slow_nic(int(name[4:]), round(rng.uniform(0.3, 0.8), 2), rng.randrange(8))
        )
        self.faults.append(Fault(name, cluster.now))

    def _repair(self):
        cluster, fenced = self.cluster, self._fenced()
        self.wrong |= fenced - {fault.node for fault in self.faults}
        for fault in self.faults:
            if fault.tainted is None and fault.node in fenced:
                fault.tainted = cluster.now
                cluster.set_faults(*(one for one in cluster.fleet["faults"] if one["node"] != fault.node))

    def _share(self, node_time):
        return node_time / (self.end - self.start) / len(self.cluster.nodes)

    def row(self, name):
        jobs = [one for one in (*self.cluster.ended, *self.cluster.admitted) if one.since >= self.start]
        lost = sum((((one.started or self.end) - one.since) * one.job.nodes for one in jobs), timedelta())
        turns = [length for *_, length in self.promises.turns]
        length = (
            f"{median(turns).total_seconds():.0f} s ({max(turns).total_seconds():.0f} s)" if turns else ""
        )
        return (
            f"| {name} | {mean(self.busy):.1%} | {mean(self.covered):.1%} ({min(self.covered):.0%}) "
            f"| {self._share(lost):.2%} | {self._share(sum(turns, timedelta())):.2%} | {length} "
            f"| {self.promises.most_held} |"
        )

    def detection(self, name):
        waits = sorted(
            (fault.tainted or datetime.max.replace(tzinfo=self.end.tzinfo)) - fault.began
            for fault in self.faults
        )
        middle = (
            f"{waits[len(waits) // 2] / HOUR:.1f} h"
            if waits[len(waits) // 2] < self.end - self.start
            else "never"
        )
        in_time = sum(wait <= MAX_AGE for wait in waits)
        return f"| {name} | {in_time} of {len(waits)} | {middle} | {len(self.wrong)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=256, help="a job has up to a quarter of them")
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--nics", type=int, nargs="+", default=[0, 100], help="how many turn slow in a run")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backfill", type=int, default=3, help="decides how busy the cluster is")
    parser.add_argument("--failing", type=float, default=0.1, help="the share of jobs that fail")
    parser.add_argument("--interval", default="12h", help="spec.hostProbe.interval")
    parser.add_argument("--max-nodes", default="10%", help="spec.reserve.maxNodes, as a share")
    options = parser.parse_args()
    for nics in options.nics:
        week = Week(options, options.max_nodes).run(nics, options.seed)
        print("| Slow NICs | Busy | With a pass (least) | Lost | Held | A turn (longest) | Most held |")
        print(week.row(nics), flush=True)
        if nics:
            print("| Slow NICs | Tainted within `maxAge` | Median | Wrong taints |")
            print(week.detection(nics), flush=True)


if __name__ == "__main__":
    main()
