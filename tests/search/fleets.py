"""Seeded fleets of odd shapes, and faults to put in them."""

import os
import random

import pytest

from tests.search.runs import Check
from tests.search.world import Fault, World

HANG = Fault(0)
labelled_or_not = pytest.mark.parametrize("labels", [True, False], ids=["labels", "no labels"])


def seeds(count):
    return range(count * int(os.environ.get("SEARCH_SEEDS", "1")))


def any_fault(world):
    return world.rng.choice(
        [world.slow_nic(0.7), world.slow_nic(0.7), HANG, Fault(world.rng.uniform(0.3, 0.7))]
    )


def odd_fleet(seed, sizes=(1, 2, 3, 4, 5, 7, 8, 16), most_blocks=7, **options):
    rng = random.Random(seed)
    world = World.with_blocks(rng.choices(sizes, k=rng.randint(1, most_blocks)), seed=seed, **options)
    return world, Check(world, group_size=rng.randint(2, 16), at_once=rng.choice([None, None, None, None, 5]))


def fault_at_times(world, chances):
    chance = world.rng.choice(chances)
    slow = Fault(world.rng.uniform(0.3, 0.8), chance=chance)
    return world.rng.choice([world.slow_nic(chance=chance), slow, Fault(0, chance=chance)])


def with_a_shared_fault(world, where, fault):
    """`where` is `switch`, `uplink` or `fleet`."""
    if where == "fleet":
        world.everywhere = fault
    else:
        (world.bad_switches if where == "switch" else world.bad_uplinks)["block-0"] = fault
