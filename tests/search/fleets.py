"""Seeded fleets of odd shapes, and faults to put in them."""

import os
import random
from dataclasses import replace

import pytest

from tests.search.direct import Search
from tests.search.world import Fault, World

CRASH = Fault(0)
labelled_or_not = pytest.mark.parametrize("labels", [True, False], ids=["labels", "no labels"])


def seeds(count):
    return range(count * int(os.environ.get("SEARCH_SEEDS", "1")))


def any_fault(world):
    return world.rng.choice(
        [world.slow_nic(0.7), world.slow_nic(0.7), CRASH, Fault(world.rng.uniform(0.3, 0.7))]
    )


def odd_fleet(seed, sizes=(1, 2, 3, 4, 5, 7, 8, 16), most_blocks=7, **options):
    rng = random.Random(seed)
    world = World.with_blocks(rng.choices(sizes, k=rng.randint(1, most_blocks)), seed=seed, **options)
    return world, Search(world, group_size=rng.randint(2, 16))


def assert_fair(world, outcome):
    """Only bad nodes are blamed, and only nodes with a fault of some kind are impaired."""
    assert outcome.found_at_fault <= world.bad_nodes.keys(), world.seed
    behind = {name for block in (*world.bad_switches, *world.bad_uplinks) for name in world.inside(block)}
    assert outcome.impaired <= behind | world.bad_nodes.keys(), world.seed


def runs(search, count, subjects=None):
    return (search.run(subjects) for _ in range(count))


def fault_at_times(world, lasts):
    chance = world.rng.choice([0.1, 0.25, 0.4, 0.5, 0.65, 0.8])
    return replace(any_fault(world), chance=chance, lasts=lasts)


def with_a_shared_fault(world, where, fault):
    """`where` is `switch`, `uplink` or `fleet`."""
    if where == "fleet":
        world.everywhere = fault
    else:
        (world.bad_switches if where == "switch" else world.bad_uplinks)["block-0"] = fault
