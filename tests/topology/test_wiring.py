"""Blocks and rails from cables, on fabrics that the simulator does not have."""

import re
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainready.api.report import ReportStatus
from trainready.rules.network.cabling import assess_cabling
from trainready.topology.leaves import Leaf
from trainready.topology.wiring import Wiring

# For each design, a node's cables as (rail, plane, switch in its block).
DESIGNS = {
    "rail-optimised": [(rail, None, rail) for rail in range(8)],
    "a leaf for two rails": [(rail, None, rail // 2) for rail in range(8)],
    "top of rack": [(rail, None, 0) for rail in range(8)],
    "two rails": [(rail, None, rail) for rail in range(2)],
    "bonds to a pair for each rail": [(rail, None, (rail, side)) for rail in range(4) for side in "ab"],
    "bonds to one pair": [(rail, None, side) for rail in range(4) for side in "ab"],
    "planes": [(rail, plane, (rail, plane)) for rail in range(4) for plane in (1, 2)],
}


def fabric(design, sizes):
    return {
        f"{block}/{node}": [[rail, plane, f"{block}/{switch}"] for rail, plane, switch in DESIGNS[design]]
        for block, size in enumerate(sizes)
        for node in range(size)
    }


def wired(nodes, name=lambda switch: None, former=lambda node: None):
    alike = defaultdict(list)
    for node, cables in nodes.items():
        alike[tuple(Leaf(rail, plane, switch, name(switch)) for rail, plane, switch in cables)].append(node)
    return Wiring(alike, {node: former(node) for node in nodes})


def grouped(wiring):
    groups = defaultdict(set)
    for node, block in wiring.block_of.items():
        groups[wiring.block_names[block]].add(node.partition("/")[0])
    return sorted(map(sorted, groups.values()))


def miscabled(nodes, **options):
    judged = assess_cabling(wired(nodes, **options), dict.fromkeys(nodes, ReportStatus()))
    return {(node, found.rail): found.message for node, one in judged.items() for found in one.findings}


def swap(one, other):
    one[2], other[2] = other[2], one[2]


@settings(max_examples=60)
@given(st.sampled_from(list(DESIGNS)), st.lists(st.integers(4, 6), min_size=2, max_size=3), st.data())
def test_one_swapped_cable_neither_joins_nor_splits_blocks_and_only_it_is_reported(design, sizes, data):
    nodes = fabric(design, sizes)
    # Two NICs of one node, or the same or any NIC of nodes in two blocks.
    ends = [
        (node, data.draw(st.sampled_from(nodes[node])))
        for node in ("0/1", data.draw(st.sampled_from(["0/1", "1/0"])))
    ]
    right = {(node, cable[0], cable[1], cable[2]) for node, cables in nodes.items() for cable in cables}
    swap(ends[0][1], ends[1][1])
    # With one of two cables in each of two blocks, only the past tells where a node belongs.
    past = {"former": lambda node: node[0]} if design == "two rails" else {}

    assert grouped(wired(nodes, **past)) == [[str(block)] for block in range(len(sizes))]
    assert miscabled(nodes, **past).keys() == {
        (node, end[0]) for node, end in ends if (node, *end) not in right
    }


@settings(max_examples=60)
@given(st.sampled_from(list(DESIGNS)), st.lists(st.integers(2, 5), min_size=1, max_size=3), st.data())
def test_ports_that_do_not_answer_change_no_block_and_accuse_no_cable(design, sizes, data):
    nodes = fabric(design, sizes)
    for node, cables in nodes.items():
        if not node.endswith("/0"):
            answering = data.draw(st.sets(st.sampled_from(range(len(cables))), min_size=1))
            nodes[node] = [cables[index] for index in sorted(answering)]

    assert grouped(wired(nodes)) == [[str(block)] for block in range(len(sizes))]
    assert not miscabled(nodes)


def test_a_block_holds_together_when_no_node_hears_all_of_its_switches():
    nodes = fabric("rail-optimised", [3, 3])
    nodes |= {"0/0": nodes["0/0"][:5], "0/1": nodes["0/1"][3:], "0/2": nodes["0/2"][2:6]}
    assert grouped(wired(nodes)) == [["0"], ["1"]]


def test_crossed_planes_are_wrong_and_crossed_bond_members_are_not():
    planes, bonds = fabric("planes", [3]), fabric("bonds to a pair for each rail", [3])
    for nodes in (planes, bonds):
        swap(*nodes["0/0"][:2])
    assert "a leaf switch of another plane" in miscabled(planes)["0/0", 0]
    assert not miscabled(bonds)


def test_neither_of_two_nodes_sets_the_rule_and_a_replaced_switch_is_no_wrong_one():
    pair, many = fabric("rail-optimised", [2]), fabric("rail-optimised", [6])
    swap(*pair["0/0"][:2])
    many["0/0"][0][2] = "new"
    assert not miscabled(pair) and not miscabled(many)


def test_a_dpu_in_each_node_makes_no_blocks():
    assert not wired(fabric("top of rack", [1] * 5)).block_of


@pytest.mark.parametrize(
    "name", ["Quantum-2 Mellanox Technologies", "$(reboot); <b>'", "交换机", "x" * 64, None]
)
def test_any_switch_name_gives_distinct_blocks_that_are_safe_to_type(name):
    def name_of(switch):
        return name

    for naming in (name_of, lambda switch: name and name + "!?"[int(switch[0])]):
        wiring = wired(fabric("top of rack", [2, 2]), naming)
        assert len(set(wiring.switch_names.values())) == len(set(wiring.block_names.values())) == 2
        assert all(
            re.fullmatch(r"block-[\w.-]{0,56}[^\W_]", n, re.ASCII) for n in wiring.block_names.values()
        )


def test_a_block_keeps_its_name_when_its_first_switch_begins_to_answer():
    nodes = fabric("rail-optimised", [3])
    (name,) = wired({node: cables[1:] for node, cables in nodes.items()}).block_names.values()
    assert list(wired(nodes, former=lambda node: name).block_names.values()) == [name] == ["block-0-1"]


@pytest.mark.parametrize("name", [lambda switch: None, lambda switch: switch[:3]], ids=["unmanaged", "named"])
def test_a_block_keeps_its_name_while_its_first_switch_is_replaced(name):
    """Open findings refer to a block by name, and reach its other nodes through that."""
    nodes = fabric("rail-optimised", [4])
    names = list(wired(nodes, name).block_names.values())
    for cables in nodes.values():
        cables[0][2] = "0/0 new"
        assert list(wired(nodes, name, lambda node: names[0]).block_names.values()) == names


def test_nodes_that_move_to_new_switches_leave_the_name_behind():
    wiring = wired(fabric("rail-optimised", [3, 2]), former=lambda node: "block-1-0")
    assert list(wiring.block_names.values()) == ["block-0-0", "block-1-0"]
