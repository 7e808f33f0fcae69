"""Faults that the watcher finds under the real kubelet, with no run requested. The XID outlasts this file."""

import pytest

from e2e.real_node.cluster import findings, template
from e2e.real_node.vm.build import TESTS_IMAGE
from e2e.real_node.vm.pods import EVERY_NIC, GPU
from trainready.facts.node import BOOT_GRACE

XID = "NVRM: Xid (PCI:0000:44:00): 48, pid=1, name=python3, An uncorrectable double bit error "


@pytest.fixture
def watched(cluster, guest, check):
    """A check that has finished its first run, and whose watcher is Ready."""
    guest(f"until [ $(cut -d. -f1 /proc/uptime) -gt {BOOT_GRACE.seconds} ]; do sleep 1; done")
    created = check(
        template=template({GPU: 1, EVERY_NIC: 1}), thresholds={"nics": 2}, nccl={"image": TESTS_IMAGE}
    )
    assert findings(created.finish()) == {}
    cluster.kubectl("rollout", "status", f"daemonset/watcher-{created.name}", "--timeout=10m")
    yield created
    guest("ip link set rail1 up")


def taint(cluster):
    return next(
        (t["value"] for t in cluster.node["spec"].get("taints", ()) if "trainready" in t["key"]), None
    )


def first_failure(created):
    return next(found for report in created.reports for found in findings(report, "Failure").values())


def test_a_link_taken_down_is_tainted(cluster, guest, watched):
    guest("ip link set rail1 down")
    assert cluster.wait("the taint", lambda: taint(cluster)) == "LinkDown"
    assert (first_failure(watched)["stage"], first_failure(watched)["device"]) == ("Watcher", "rxe1")
    assert "lastHandledRequest" not in watched.status


def test_an_xid_is_read_from_the_kernels_log_and_a_forged_one_is_not(cluster, guest, watched):
    guest(f"echo '<4>{XID.replace(': 48,', ': 79,')}' >/dev/kmsg")
    # Only the kernel can write a record of its own facility. It does so for a firewall's log rule.
    chain = f'type filter hook output priority 0; udp dport 9 log prefix "{XID}";'
    guest(f"echo 'table ip xid {{ chain out {{ {chain} }}; }}' | nft -f -")
    guest("python3 -c \"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('127.0.0.1', 9))\"")

    assert cluster.wait("the taint", lambda: taint(cluster)) == "GPUHardwareError"
    found = first_failure(watched)
    assert found["stage"] == "Watcher"
    assert "XID 48" in found["message"] and "XID 79" not in found["message"]
