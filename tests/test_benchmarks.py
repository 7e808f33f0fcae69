"""The benchmarks are run by hand, so these tests notice when a change breaks one."""

import importlib
import pkgutil

import pytest

import benchmarks
from benchmarks.search.scenarios import BURSTY, STEADY, measure


@pytest.mark.parametrize("name", [m.name for m in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")])
def test_it_can_be_imported(name):
    importlib.import_module(name)


@pytest.mark.exhaustive
def test_the_search_is_scored_against_the_truth():
    node, switch = (measure(name, STEADY[name], 16, 2) for name in ("5% bad", "Slow leaf switch"))
    assert (node["trainready"].bad, node["trainready"].missed, node["trainready"].wrongly_blamed) == (2, 0, 0)
    assert (switch["trainready"].switches_named, switch["trainready"].fleets_with_wrong_taints) == (2, 0)
    assert (switch["CRE"].switches_named, switch["CRE"].wrongly_blamed) == (0, 8)
    assert measure("bursts", BURSTY["node by job"], 16, 2)["trainready"].missed == 0
