"""What the tests of repair do to a FakeCluster, and read from it."""

from tests.reconcile.fake_cluster import gpu, settled

REBOOT, REPLACE = "TrainingRebootNeeded", "TrainingReplacementNeeded"
BAD = gpu(1)
NARROW = {"kind": "pcie-narrow", "node": BAD, "rail": 2}
QUIET = {"hostProbe": {"interval": "240h"}, "maxAge": "2400h"}


def xid(node=1, code=79):
    return {"kind": "xid", "node": node if isinstance(node, str) else gpu(node), "code": code}


def fleet(*faults, nodes=4, repair=None, **spec):
    spec = {"remediation": {"maxTainted": "100%"}, "minHealthy": 1, "repair": repair or {}} | spec
    return settled(nodes, faults, **spec)


def asked(cluster):
    """The condition that is True on each node that has one, with its reason."""
    conditions = (
        (name, *item) for name, node in cluster.nodes.items() for item in node.repair_conditions.items()
    )
    return {name: (kind, reason) for name, kind, (status, reason) in conditions if status == "True"}


def breaks(cluster, *faults):
    """The faults appear, and are found on their nodes alone."""
    cluster.set_faults(*cluster.fleet["faults"], *faults)
    return cluster.run_again(*{fault["node"] for fault in faults}).wait(seconds=5)


def mended(cluster, name=BAD, **override):
    cluster.set_faults(*(fault for fault in cluster.fleet["faults"] if fault.get("node") != name))
    cluster.reboot(name, **override)
    return cluster.wait(seconds=5)


def flaps(cluster, times, days=1.1, fault=NARROW):
    for _ in range(times):
        breaks(cluster.wait(days=days), fault)
        cluster.set_faults()
        cluster.run_again(BAD).wait(seconds=5)
    return cluster


def lemon(**spec):
    return flaps(fleet(nodes=4, **QUIET, **spec), 3)


def history_of(cluster, name=BAD):
    (history,) = (one for one in cluster.histories.values() if one.node_uid == cluster.nodes[name].uid)
    return history


def timeline(cluster, name=BAD):
    return [event.type.value for event in history_of(cluster, name).events]


def events(cluster, name=BAD):
    return [reason for node, reason in cluster.events if node == name]


def state_of(check, name=BAD):
    return check.reports[name].repair and check.reports[name].repair.state
