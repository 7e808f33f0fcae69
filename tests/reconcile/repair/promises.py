"""The promises about repair, checked at every write to a node. They read only what a repair system can."""

from datetime import timedelta

from tests.reconcile.fake_cluster import KEYS
from tests.reconcile.repair.fleets import REBOOT, asked
from trainready.api.names import OPT_OUT_LABEL
from trainready.reconcile import actions

LABEL = "example.com/repair"
# The API keeps whole seconds.
DAY, WEEK = timedelta(days=1, seconds=-1), timedelta(days=7, seconds=-1)


class RepairPromises:
    """For a fleet whose checks all have the same count as `repair.maxNodes`, and whose names are machines."""

    def __init__(self, cluster, require):
        self.cluster, self.require = cluster, require
        self.requests, self.reboots = [], {}
        cluster.guards.append(self.before)

    def forget(self):
        """A person deletes every history."""
        self.cluster.histories.clear()
        self.cluster.stir()
        self.requests, self.reboots = [], {}

    def in_repair(self):
        return asked(self.cluster).keys() | {
            n for n, node in self.cluster.nodes.items() if LABEL in node.labels
        }

    def before(self, check, action):
        if not isinstance(action, actions.NodePatch):
            return
        node, limit = action.node, check.spec.repair.max_nodes
        if (old := node.repair) and old.condition == REBOOT and old.boot_id != node.boot_id:
            self.reboots.setdefault(node.name, {})[old.boot_id] = old.since
        turns_on = any(new and new[0] == "True" for new in action.repair_conditions.values())
        if turns_on or action.labels.get(LABEL):
            self.require(
                "repair budget", len(self.in_repair() | {node.name}) <= limit, f"{node.name} is one more"
            )
            stays = any(taint["key"] == KEYS.unhealthy for taint in action.taints)  # Its value may change.
            tainted = node.taint(KEYS.unhealthy) and stays and OPT_OUT_LABEL not in node.labels
            self.require("repair", tainted, f"{node.name} is not tainted")
        if action.repair and (node.repair is None or node.repair.action != action.repair.action):
            self.requested(check, node, action.repair)
        elif action.labels.get(LABEL):
            self.require("repair label", node.repair.paused, f"{node.name} got it again")

    def requested(self, check, node, request):
        name, now = node.name, self.cluster.now
        may = check.verdicts[name] == "Unhealthy" and check.spec.remediation.mode == "Taint"
        self.require("repair", may and name not in self.cluster.workloads, f"{name} is busy or not to blame")
        self.requests.append((now, request.reason, name))
        today = {
            other for time, reason, other in self.requests if reason == request.reason and now - time < DAY
        }
        self.require("daily limit", len(today) <= check.spec.repair.max_nodes, f"{request.reason}: {today}")
        if request.condition == REBOOT:
            earlier = self.reboots.get(name, {}).values()
            self.require("reboot loop", sum(now - time < WEEK for time in earlier) < 2, name)

    def at_rest(self):
        for name in self.in_repair():
            node = self.cluster.nodes[name]
            self.require("repair", node.taint(KEYS.unhealthy), f"{name} is in repair without a taint")
            rebooted = node.repair.condition == REBOOT and node.repair.boot_id != node.boot_id
            self.require("reboot loop", not rebooted, f"{name} has rebooted, and is still asked to")
            checked = any(c.spec.node_selector.matches(node.labels) for c in self.cluster.checks.values())
            self.require("repair", not (checked and name in self.cluster.workloads), f"{name} is busy")
