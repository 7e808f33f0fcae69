"""A stand-in for medik8s NodeHealthCheck with a remediator that reboots, after their documented contract.

It compares a condition's type and status, never its reason, and counts from `lastTransitionTime`. A missing
condition is healthy. It makes one remediation for a node, and deletes it only once no condition matches. The
remediator fences the node, reboots it once, and lifts the fence when the remediation is deleted.
"""

from datetime import timedelta

FENCE = {"key": "medik8s.io/remediation", "value": "self-node-remediation", "effect": "NoExecute"}


class NodeHealthCheck:
    def __init__(self, nodes, types=("TrainingRebootNeeded",), duration=60, healthy_delay=0):
        """`nodes` has `conditions()`, `fence(name, on)` and `reboot(name)`. Times are in seconds.

        With a negative `healthy_delay`, a remediation waits for a person.
        """
        self.nodes, self.types = nodes, types
        self.duration, self.healthy_delay = timedelta(seconds=duration), timedelta(seconds=healthy_delay)
        self.remediations, self.reboots, self._healthy_since = set(), [], {}

    def reconcile(self, now):
        for name, conditions in self.nodes.conditions().items():
            matching = [
                since
                for kind, (status, since) in conditions.items()
                if kind in self.types and status == "True"
            ]
            if matching:
                self._healthy_since.pop(name, None)
                if name not in self.remediations and now - min(matching) >= self.duration:
                    self.remediations.add(name)
                    self.nodes.fence(name, True)
                    self.reboots.append(name)
                    self.nodes.reboot(name)
            elif name in self.remediations:
                healthy_for = now - self._healthy_since.setdefault(name, now)
                if timedelta(0) <= self.healthy_delay <= healthy_for:
                    self.remediations.remove(name)
                    self.nodes.fence(name, False)


class FakeNodes:
    """A FakeCluster as the stand-in sees it. A reboot ends the faults whose kind is in `cured`."""

    def __init__(self, cluster, cured=("xid",)):
        self.cluster, self.cured, self._since = cluster, cured, {}
        cluster.watchers.append(lambda _: self.conditions())

    def conditions(self):
        old, self._since = self._since, {}
        for name, node in self.cluster.nodes.items():
            for kind, (status, _) in node.repair_conditions.items():
                before = old.get(name, {}).get(kind)
                now = before if before and before[0] == status else (status, self.cluster.now)
                self._since.setdefault(name, {})[kind] = now
        return {name: self._since.get(name, {}) for name in self.cluster.nodes}

    def fence(self, name, on):
        others = tuple(taint for taint in self.cluster.nodes[name].taints if taint != FENCE)
        self.cluster.change(name, cordoned=on, taints=(*others, FENCE) if on else others)

    def reboot(self, name):
        faults = self.cluster.fleet["faults"]
        self.cluster.set_faults(*(f for f in faults if f.get("node") != name or f["kind"] not in self.cured))
        self.cluster.reboot(name)


def repairing(cluster, system, minutes):
    """Let the operator and the repair system work. The system sees each change, as through a watch."""
    for _ in range(minutes):
        limit = cluster.now + timedelta(minutes=1)
        while cluster.tick(limit):
            system.reconcile(cluster.now)
        system.reconcile(cluster.now)
    return cluster.wait(seconds=0)
