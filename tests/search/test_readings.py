"""From a job's figures to what the search makes of them."""

import pytest

from trainready.rules.nccl.results import slow_rails


@pytest.mark.parametrize(
    ("figures", "slow"),
    [
        pytest.param([48, 47, 38, 49], {2}, id="a rail 20% behind, though above the floor"),
        pytest.param([24, 24, 24, 48], {0, 1, 2}, id="most rails slow"),
        pytest.param([34.5, 35.5, 34.8, 35.9], set(), id="all rails near the floor"),
        pytest.param([0, 0], set(), id="all rails dead"),
    ],
)
def test_slow_rails_stand_out_from_the_fast_ones(figures, slow):
    assert slow_rails(dict(enumerate(figures))).keys() == slow
