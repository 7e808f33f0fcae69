"""The steps of a job, and their sizes."""

from dataclasses import replace
from itertools import combinations

import pytest

from trainready.api.spec import Collective
from trainready.api.trial import Purpose
from trainready.checks.nccl.steps import Plan, slots, steps
from trainready.facts.network.layout import Rail

RAILS = [Rail(n, f"0000:{n}9:00.0", f"mlx5_{n}", 400, 400, n, "PIX", 0) for n in range(2)]
STEP_SECONDS = 120


def planned(purpose=Purpose.PAIR, nodes=("a", "b"), ring=300, **more):
    plan = Plan(purpose, nodes, 8, {Collective.ALL_REDUCE: ring}, **{"rails": RAILS} | more)
    return {words[0]: words[1:] for words in map(str.split, steps(plan))}


def sent_gigabytes(sizes):
    least, most = (int(size[:-1]) << {"M": 20, "G": 30}[size[-1]] for size in sizes.split("-"))
    return 27 * 2 * sum(size for size in (least << n for n in range(9)) if size <= most) / 1e9


@pytest.mark.parametrize(
    ("ring", "alone", "loopback", "rail"),
    [
        pytest.param(300, 310, 35, 35, id="H100 with eight NICs"),
        pytest.param(9.375, 0, 1.09375, 8.75, id="eight GPUs with one NIC at 100 Gb/s"),
        pytest.param(12, 12, 8, 15, id="L40S"),
        pytest.param(2.3, 0, 0.27, 2.19, id="eight GPUs with one NIC at 25 Gb/s"),
    ],
)
def test_a_try_ends_in_time_unless_it_crawls(ring, alone, loopback, rail):
    found = planned(ring=ring, node_floor=alone, loopback_floor=loopback, rail_floor=rail)
    floors = {"together/AllReduce": ring, "alone/a": alone, "loopback": loopback, "rail/0": rail}
    for label, floor in floors.items():
        assert sent_gigabytes(found[label][2]) / ((floor or ring) / 4) <= STEP_SECONDS / 2
        assert floor <= float(found[label][3]) < floor + 0.01


def test_fast_hardware_and_a_ring_of_the_whole_fleet_keep_the_largest_size():
    assert [planned(rail_floor=35)[label][2] for label in ("together/AllReduce", "rail/0")] == [
        "2G-8G",
        "1G-1G",
    ]
    assert planned(Purpose.FLEET_WIDE, ring=9)["together/AllReduce"][2] == "8G-8G"


def test_a_screened_rail_runs_once_in_every_job_across_all_its_nodes():
    group = planned(Purpose.SCREEN, ("a", "b", "c"), screened={1: 17.5})
    assert (group["rail/1"][3], group["rail/1"][6]) == ("17.5", "all/1/0000:19:00.0")
    assert [group[label][0] for label in ("rail/0", "rail/1", "write/1")] == ["slow", "always", "slow"]
    assert "rail/1" not in planned(Purpose.FLEET_WIDE, screened={1: 17.5})


@pytest.mark.parametrize(("ports", "settings"), [((), []), ((1,), []), ((3, 6, 9, 12), ["PORT=3"])])
def test_ib_write_bw_is_told_a_data_port_other_than_the_first(ports, settings):
    assert planned(rails=[replace(RAILS[0], ports=ports)])["write/0"][7:] == settings


def groups_by_slot(blocks, gpus=8, **more):
    nodes = tuple(f"{block}{number}" for number, block in enumerate(blocks))
    plan = Plan(
        Purpose.SCREEN, nodes, gpus, blocks={node: node[0].strip("_") or None for node in nodes}, **more
    )
    return nodes, [[group.split(",") for group in line.split()] for line in slots(plan)]


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize("blocks", ["aa", "ab", "aaa", "aba", "abc", "ababaaa", "abcab", "abababab", "_____"])
def test_the_groups_of_a_slot_are_disjoint_and_every_node_gets_a_partner(blocks, gpus):
    nodes, found = groups_by_slot(blocks, gpus)
    for groups in found:
        used = [node for group in groups for node in group]
        assert used and len(used) == len(set(used)) and (gpus == 1 or set(used) == set(nodes))
        assert gpus > 1 or {len(group) for group in groups} == {2}
    assert {node for groups in found[:6] for group in groups if len(group) == 2 for node in group} == set(
        nodes
    )


def test_every_pair_of_a_full_group_meets():
    nodes, found = groups_by_slot("abababab")
    assert {frozenset(group) for groups in found for group in groups} >= set(
        map(frozenset, combinations(nodes, 2))
    )


def test_only_pairs_inside_a_block_get_their_full_floor_back():
    _, (inside, across, *_) = groups_by_slot("abab", uplink_share=0.5)
    assert (inside, across) == ([["a0", "a2:200"], ["b1", "b3:200"]], [["a0", "b1"], ["a2", "b3"]])
