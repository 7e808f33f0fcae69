"""Tests give way to waiting jobs and to other tools' health checks, and no node is the worse for it."""

from dataclasses import replace

import pytest

from tests.reconcile.fake_cluster import PASSED, FakeCluster, gpu
from trainready.api.status import Stage

BURN_IN = "cw-hpc-verification/hpc-verification-x"


class Shared(FakeCluster):
    claims = None

    def state(self):
        return replace(super().state(), **(self.claims or {}))

    def claim(self, **claims):
        self.claims = claims
        self.reassigned |= set(self.nodes)


def under_test(cluster, name):
    return [live.task for live in cluster.live.values() if live.task.holds_gpus and name in live.task.nodes]


@pytest.mark.parametrize("stage", [Stage.POD_PROBE, Stage.TRIALS])
@pytest.mark.parametrize("kind", ["wanted", "other_tests"])
def test_a_test_that_yields_blames_nobody_and_is_made_up_for(stage, kind):
    cluster = Shared(4, minHealthy="50%")
    cluster.until(lambda: any(task.stage is stage for task in under_test(cluster, gpu(1))))

    cluster.claim(**{kind: {gpu(1): "team/train"}})
    cluster.step()

    assert not under_test(cluster, gpu(1))
    seen = len(cluster.created)
    cluster.wait(minutes=2)
    assert not any(task.holds_gpus and gpu(1) in task.nodes for task in cluster.created[seen:])
    assert cluster.ready == PASSED and not cluster.taints()
    assert [name for name, verdict in cluster.verdicts.items() if verdict != "Healthy"] == [gpu(1)]
    assert not any(found.stage for report in cluster.reports.values() for found in report.findings)

    cluster.claim()
    assert set(cluster.wait(seconds=1).verdicts.values()) == {"Healthy"}


def test_partners_that_lose_one_test_after_another_are_not_blamed():
    cluster = Shared(6, minHealthy="50%")
    victims = [gpu(number) for number in range(4)]
    for count, victim in enumerate(victims, 1):
        cluster.until(lambda name=victim: any(task.is_job for task in under_test(cluster, name)))
        cluster.claim(wanted=dict.fromkeys(victims[:count], "team/train"))
        cluster.step()
    cluster.wait(seconds=0)
    assert list(cluster.verdicts.values()) == ["Untested"] * 4 + ["Healthy"] * 2
    assert cluster.ready == PASSED and not any(report.findings for report in cluster.reports.values())


def test_another_tools_health_check_leaves_a_node_fit_for_an_hour_only():
    cluster = Shared(4, minHealthy="100%")
    cluster.set_busy(gpu(0), gpu(1))
    assert cluster.wait(seconds=0).ready == PASSED

    cluster.set_busy(gpu(0))
    cluster.claim(other_tests={gpu(1): BURN_IN, gpu(2): BURN_IN})
    assert cluster.wait(minutes=55).ready == PASSED and cluster.verdicts[gpu(1)] == "Untested"
    cluster.wait(minutes=70)

    assert list(cluster.verdicts.values()) == ["Untested", "Unknown", "Healthy", "Healthy"]
    assert cluster.ready == ("False", "TooFewHealthyNodes") and BURN_IN in cluster.message
    assert not cluster.reports[gpu(2)].findings
    cluster.claim()
    assert cluster.wait(seconds=1).verdicts[gpu(1)] == "Healthy" and cluster.ready == PASSED


def test_another_tools_health_check_does_not_make_a_new_node_fit():
    cluster = Shared(4, minHealthy="100%")
    cluster.claim(other_tests={gpu(1): BURN_IN})
    assert cluster.wait(minutes=5).verdicts[gpu(1)] == "Unknown"


def test_a_node_whose_job_has_ended_is_tested_once():
    cluster = FakeCluster(2)
    cluster.set_busy(gpu(0), gpu(1))
    cluster.wait(minutes=5).set_busy()
    assert sum(task.is_job for task in cluster.wait(minutes=5).created) == 1
