"""What the controller tells the turns, and what it exports about them."""

import pytest

from e2e.waiting import body, pod_spec
from tests.reconcile.queued_cluster import QueuedCluster
from trainready.controller.metrics import CheckSnapshot, Snapshot
from trainready.controller.tenants import tenant_of, together
from trainready.controller.turn_metrics import TurnCounts


def tenant(gpus=8, **spec):
    return tenant_of(
        body("v1", "Pod", "rank-0", pod_spec(gpus, nodeName="n") | spec, labels={"job-name": "a"})
    )


def test_one_pod_is_a_tenant_with_its_priority_and_several_free_no_node_at_once():
    assert (tenant(priority=7).job, tenant(priority=7).priority, tenant().gpus) == ("default/a", 7, 8)
    assert tenant(priority=2_000_001_000).priority == 1_000_000_000
    assert together([tenant(4), tenant(4)]).gpus == 0


@pytest.mark.parametrize("spec", [{"schedulerName": "volcano"}, {"nodeName": None}, {"gpus": 0}], ids=str)
def test_no_reservation_waits_for(spec):
    assert together([tenant(4), tenant(**spec)]) is None


def test_coverage_falls_when_passes_expire():
    cluster = QueuedCluster(4, hostProbe={"interval": "20h"})
    cluster.submit("long", 1, weeks=3)
    cluster.wait(minutes=10).submit("later", 3, weeks=3)

    def values():
        check = CheckSnapshot("c", cluster.spec, cluster.status, cluster.reports, turns=TurnCounts(1, 2))
        families = Snapshot(cluster.now, True, checks=[check]).collect()
        seen = {sample.name: sample.value for family in families for sample in family.samples}
        return [seen[f"trainready_{name}"] for name in ("coverage_ratio", "nodes_due", "gpus", "nodes_held")]

    assert values() == [0.75, 1, 32, 2]
    cluster.wait(hours=13)
    assert values()[:2] == [0.75, 4]
    cluster.wait(hours=12)
    assert values()[:2] == [0, 4]
