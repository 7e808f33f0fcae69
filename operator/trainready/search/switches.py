"""Faults of the fabric. They are judged before nodes, since a bad switch makes good nodes fail."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trainready.api.trial import Purpose
from trainready.search.evidence import Evidence, common_rails
from trainready.search.model import Blame, Cause, Result

PAIRS_TO_CONVICT_A_SWITCH = 3
FAILING_SHARE = 0.6
UNSTEADY_SHARE = 0.15
UPLINK_ROUNDS = 2
SAME_RATE = 0.08


def slow_rail_switches(evidence: Evidence) -> list[Blame]:
    """Blocks in which nothing passes, and pair after pair is slow on the same rail."""
    passing = {evidence.block(name) for name in evidence.cleared}
    pairs: dict[str, list[Result]] = defaultdict(list)
    for result in evidence.results:
        block = evidence.block(result.members[0])
        if len(result.members) == 2 and block and block not in passing and evidence.is_local(result):
            pairs[block].append(result)
    suspects = evidence.suspects()
    blames = []
    for block, failed in sorted(pairs.items()):
        rails = common_rails(failed)
        alike = [result for result in failed if rails and set(rails) <= result.slow_rails.keys()]
        if len(alike) >= max(PAIRS_TO_CONVICT_A_SWITCH, FAILING_SHARE * len(failed)):
            nodes = tuple(name for name in suspects if evidence.block(name) == block)
            blames.append(Blame(Cause.RAIL_SWITCH, nodes, tuple(alike), (block,), rails))
    return blames


def alike_on_one_rail(accused: Mapping[str, Sequence[Result]]) -> list[Blame]:
    """Without block labels: more nodes slow on one rail, at one rate, than chance explains.

    Faulty NICs fall evenly on the rails, so the other rails' counts at that rate say what chance gives.
    """
    rates: dict[int, dict[str, float]] = defaultdict(dict)
    for name, results in accused.items():
        for rail in common_rails(results):
            rates[rail][name] = max(r.slow_rails[rail] for r in results if rail in r.slow_rails)

    def near(rail: int, rate: float) -> list[str]:
        return sorted(name for name, other in rates[rail].items() if abs(other - rate) <= SAME_RATE * rate)

    blames = []
    for rail in sorted(rates):
        rate = max(rates[rail].values(), key=lambda rate: len(near(rail, rate)))
        nodes = near(rail, rate)
        elsewhere = sorted(len(near(other, rate)) for other in rates if other != rail)
        chance = sum(elsewhere) / max(len(elsewhere), 7)
        if len(nodes) > chance + 4 * math.sqrt(chance) + 3:
            # Noise takes a few victims' rates outside the band, and none of them may be convicted.
            nodes = sorted(name for name, other in rates[rail].items() if abs(other - rate) <= 0.15 * rate)
            evidence = tuple(result for name in nodes for result in accused[name])
            blames.append(Blame(Cause.RAIL_SWITCH, tuple(nodes), evidence, rails=(rail,)))
    return blames


@dataclass
class Uplinks:
    """What the cross-block results say once every node in them is cleared."""

    tried: dict[str, list[Result]] = field(default_factory=lambda: defaultdict(list))
    slow: dict[str, list[Result]] = field(default_factory=dict)
    """Blocks whose uplink is convicted."""
    open: dict[str, list[Result]] = field(default_factory=dict)
    """Blocks that mostly fail across blocks, without proof of which end is at fault."""
    sound: set[str] = field(default_factory=set)
    uneven: list[Result] = field(default_factory=list)
    to_test: list[str] = field(default_factory=list)


def _steady_failures(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if not result.good]


def _mostly_fails(results: Sequence[Result]) -> bool:
    return bool(results) and len(_steady_failures(results)) >= FAILING_SHARE * len(results)


def judge_uplinks(evidence: Evidence) -> Uplinks:
    uplinks = Uplinks()
    crossing = [
        result
        for result in evidence.results
        if len(evidence.blocks(result)) > 1
        and (not result.bad or evidence.cleared.issuperset(result.members))
    ]
    for result in crossing:
        for block in evidence.blocks(result):
            uplinks.tried[block].append(result)
    retests = [result for result in crossing if result.purpose is Purpose.UPLINK]
    unsteady = sum(result.mixed for result in crossing) >= max(1, UNSTEADY_SHARE * len(crossing))

    def unexplained(results: Sequence[Result]) -> list[Result]:
        return [result for result in results if not evidence.blocks(result) & uplinks.slow.keys()]

    for block in sorted(uplinks.tried, key=lambda b: (-len(_steady_failures(uplinks.tried[b])), b)):
        results = unexplained(uplinks.tried[block])
        # On an unsteady fabric three slow tries in a row happen by chance. Only the long retests count.
        failures = [r for r in _steady_failures(results) if not unsteady or r.purpose is Purpose.UPLINK]
        needed = 2 if any(result.purpose is Purpose.UPLINK for result in failures) else 3
        far_ends = {other for result in failures for other in evidence.blocks(result)} - {block}
        vouched = any(
            result.passed and block not in evidence.blocks(result)
            for other in far_ends
            for result in uplinks.tried[other]
        )
        if _mostly_fails(results) and len(failures) >= needed and vouched:
            uplinks.slow[block] = failures

    doubtful = set()
    for block in uplinks.tried.keys() - uplinks.slow.keys():
        results = unexplained(uplinks.tried[block])
        if _mostly_fails(results):
            doubtful.add(block)
            if len(failures := _steady_failures(results)) >= 2:
                uplinks.open[block] = failures
        elif any(result.passed for result in results):
            uplinks.sound.add(block)
        if unsteady and not retests and any(result.bad for result in results):
            doubtful.add(block)

    uneven = [result for result in unexplained(retests) if result.mixed and not result.passed]
    if len(uneven) >= max(2, len(unexplained(retests)) / 2):
        uplinks.uneven = uneven

    fleet = evidence.fleet
    owed = (
        {m.block for m in fleet.members.values() if m.subject and m.block} if fleet.oversubscribed else set()
    )
    doubtful |= (owed | fleet.doubted_blocks) - uplinks.tried.keys()
    if len({result.round for result in evidence.results if result.purpose is Purpose.UPLINK}) < UPLINK_ROUNDS:
        uplinks.to_test = sorted(doubtful)
    return uplinks
