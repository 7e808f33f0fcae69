"""Which patterns of traffic show an odd rail."""

from datetime import UTC, datetime, timedelta

import pytest

from trainready.api.report import ReportStatus, Traffic
from trainready.facts.workload.members import Placement
from trainready.rules.network.traffic import job_traffic, odd_rails

START = datetime(2027, 3, 1, tzinfo=UTC)
EVEN = [100] * 8
ONE_IDLE = [100, 100, 0, 100, 100, 100, 100, 100]


def odd(*nodes, gpus=8, probed=START, busy=True):
    reports = {
        str(i): ReportStatus(
            gpus=8, traffic=Traffic(time=probed, mbps=[r * 1000 for r in rates], all_gpus_busy=busy)
        )
        for i, rates in enumerate(nodes)
    }
    placement = Placement(dict.fromkeys(reports, 8) | {"0": gpus}, START)
    return [(int(one.node), one.rail) for one in odd_rails(job_traffic(placement, reports), reports)]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        pytest.param([ONE_IDLE, EVEN], [(0, 2)], id="one idle NIC in a job of two nodes"),
        pytest.param([[200, *ONE_IDLE[1:]], EVEN, EVEN], [(0, 2)], id="a neighbour has taken over its share"),
        pytest.param([[10, 10, 4, 10], [90] * 4], [(0, 2)], id="probed at a quieter moment"),
        pytest.param([[90, 0] * 3 + [0, 0], [90, 0] * 4, [90, 0] * 4], [(0, 6)], id="one of four in use"),
        pytest.param([ONE_IDLE] * 3, [], id="unused on every node"),
        pytest.param([ONE_IDLE] * 2 + [EVEN] * 2, [], id="unused on half of them"),
        pytest.param([[50] * 8, EVEN, EVEN, [50] * 8], [], id="the ends of a pipeline send half as much"),
        pytest.param([[0] * 7 + [9], [9] + [0] * 6 + [9], [9] + [0] * 7], [], id="stages inside each node"),
        pytest.param(
            [[40] * 7 + [99], [99] + [40] * 6 + [99], [99] + [40] * 7], [], id="with data parallelism"
        ),
        pytest.param([[0, 90], [90, 90], [90, 90], [90, 0]], [], id="a pipeline on two NICs"),
        pytest.param([[30, 60, 70, 100, 100, 140, 170, 200], EVEN], [], id="uneven experts"),
        pytest.param([[0] * 8, EVEN, EVEN], [], id="probed during a checkpoint"),
        pytest.param([[0.2, 0, 0.2, 0.2], [0.2] * 4], [], id="chatter"),
        pytest.param([ONE_IDLE, [100] * 4], [], id="unlike nodes"),
    ],
)
def test_patterns(nodes, expected):
    assert odd(*nodes) == expected


def test_a_probe_from_before_the_job_started_says_nothing_of_it():
    assert odd(ONE_IDLE, EVEN, probed=START - timedelta(seconds=1)) == []


def test_a_job_that_leaves_a_gpu_free_may_leave_its_nic_idle():
    assert odd(ONE_IDLE, EVEN, EVEN, gpus=7) == []
    assert odd(ONE_IDLE, EVEN, EVEN, gpus=None, busy=False) == []
    assert odd(ONE_IDLE, EVEN, EVEN, gpus=None) == [(0, 2)]
