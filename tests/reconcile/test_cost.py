"""Work that looks at the whole fleet is not repeated for each event. These tests count; they time nothing."""

from collections import Counter

import pytest

from tests.reconcile.fake_cluster import FakeCluster, gpu, settled, slow_link
from trainready.reconcile.fleet import sync
from trainready.reconcile.run import start


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()
    for module, name in ((start, "_plan"), (sync, "review")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, name=name, real=real: counts.update([name]) or real(*a))
    return counts


def test_testing_two_nodes_at_a_time_plans_no_more_often_in_a_larger_fleet(calls):
    def work(nodes):
        calls.clear()
        assert FakeCluster(nodes, maxParallelNodes=2).wait(seconds=0).status.nodes.healthy == nodes
        return dict(calls)

    assert work(16) == work(6)


def test_pods_that_come_and_go_need_a_review_only_on_a_node_with_a_finding(calls):
    cluster = settled(4, [slow_link(1)])
    calls.clear()

    cluster.set_busy(gpu(0), gpu(2))
    assert not cluster.step().actions and not calls

    cluster.set_busy(gpu(1))
    assert cluster.wait(seconds=0).reports[gpu(1)].findings[0].workloads == ("team/train",)
