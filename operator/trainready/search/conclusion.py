"""Who is to blame, once no round is left to run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from trainready.api.trial import Purpose
from trainready.search.evidence import Evidence, common_rails
from trainready.search.model import Blame, Cause, Conclusion, Fleet, Result
from trainready.search.switches import Uplinks, alike_on_one_rail, judge_uplinks, slow_rail_switches

NODES_FOR_A_SHARED_CAUSE = 3


def conclude(fleet: Fleet, results: Iterable[Result]) -> Conclusion:
    """A node that is neither passed nor named in a blame is undecided."""
    evidence = Evidence(fleet, results)
    uplinks = judge_uplinks(evidence)
    if not evidence.cleared:
        _clear_by_loopback(evidence)

    blames = _shared_cause(evidence) or slow_rail_switches(evidence)
    blames += _uplink_blames(evidence, uplinks)
    named = {name for blame in blames for name in blame.nodes}
    blames += _node_blames(evidence, [name for name in evidence.suspects() if name not in named])
    return Conclusion(
        passed=frozenset(evidence.cleared),
        blames=tuple(blames),
        struck=frozenset(_struck(evidence, blames, uplinks)),
        sound_uplinks=frozenset(uplinks.sound),
        uneven_paths=tuple(uplinks.uneven),
    )


def _clear_by_loopback(evidence: Evidence) -> None:
    """In a fleet too small to hold a good pair: clear a node whose every partner fails by itself."""
    members = evidence.fleet.members
    for name in evidence.suspects():
        partners = [result.partner_of(name) for result in evidence.pairs(name)]
        at_fault = [
            evidence.looped(partner) is False or (partner in members and members[partner].faulty)
            for partner in partners
        ]
        if evidence.looped(name) and partners and all(at_fault):
            evidence.cleared.add(name)


def _shared_cause(evidence: Evidence) -> list[Blame]:
    failed = [name for name in evidence.suspects() if evidence.pairs(name)]
    if evidence.cleared or len(failed) < NODES_FOR_A_SHARED_CAUSE:
        return []
    members = evidence.fleet.members.values()
    # Only a few idle nodes of a large fleet, or one block, say nothing about all nodes.
    if len(failed) * 2 <= len(members):
        return []
    if len({evidence.block(name) for name in failed}) == 1 and slow_rail_switches(evidence):
        return []
    pairs = [result for result in evidence.results if len(result.members) == 2]
    return [Blame(Cause.EVERY_NODE, tuple(failed), tuple(pairs), rails=common_rails(pairs))]


def _uplink_blames(evidence: Evidence, uplinks: Uplinks) -> Iterator[Blame]:
    def inside(blocks: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted(name for name in evidence.cleared if evidence.block(name) in blocks))

    for block, failures in uplinks.slow.items():
        yield Blame(Cause.UPLINK, inside([block]), tuple(failures), (block,))
    if uplinks.open and not uplinks.uneven:
        blocks = tuple(sorted(uplinks.open))
        failures = list({id(result): result for found in uplinks.open.values() for result in found}.values())
        yield Blame(Cause.ONE_OF_THE_UPLINKS, inside(blocks), tuple(failures), blocks)
    yield from _behind_an_unnamed_uplink(evidence)


def _behind_an_unnamed_uplink(evidence: Evidence) -> Iterator[Blame]:
    """Without labels: nodes that failed with good partners, and then passed with each other."""
    failures = {
        result.members[0]: result
        for result in evidence.results
        if result.purpose is Purpose.PAIR
        and not result.good
        and not evidence.blocks(result)
        and evidence.cleared.issuperset(result.members)
        and all(result.looped.get(name) for name in result.members)
    }
    if len(failures) < 2:
        return
    # When nearly no group passed, the accused are merely the side that their partners were not on.
    screens = [result for result in evidence.results if result.purpose is Purpose.SCREEN]
    minority = sum(result.passed for result in screens) * 4 >= len(screens)
    cause = Cause.UPLINK if minority else Cause.ONE_OF_THE_UPLINKS
    yield Blame(cause, tuple(sorted(failures)), tuple(failures.values()))


def _node_blames(evidence: Evidence, suspects: Sequence[str]) -> Iterator[Blame]:
    accused = {name: found for name in suspects if (found := evidence.accusations(name))}
    switches = alike_on_one_rail({n: found for n, found in accused.items() if evidence.block(n) is None})
    yield from switches
    behind_a_switch = {name for blame in switches for name in blame.nodes}
    block_sizes = Counter(member.block for member in evidence.fleet.members.values())
    for name in suspects:
        if name in behind_a_switch:
            continue
        block, accusations = evidence.block(name), accused.get(name, [])
        blocks = (block,) if block else ()
        if accusations and _convicts(evidence, name, accusations, block_sizes[block]):
            yield Blame(Cause.NODE, (name,), tuple(accusations), blocks, common_rails(accusations))
        elif failed := _failures_of_its_own(evidence, name):
            yield Blame(Cause.NODE_OR_SWITCH, (name,), tuple(failed), blocks, common_rails(failed))


def _convicts(evidence: Evidence, name: str, accusations: Sequence[Result], block_size: int) -> bool:
    fails_alone = evidence.looped(name) is False
    # Failing by itself stands in for the second partner, but only where there was none to be had.
    if len(accusations) < 2 and not (fails_alone and len(evidence.cleared) < 2):
        return False
    if any(map(evidence.is_local, accusations)):
        return True
    if accusations[0].crashed:
        return fails_alone or evidence.block(name) is None
    # No good partner from its own block: a slow switch there would look just the same.
    if evidence.block(name) is not None and block_size > 1:
        return False
    return fails_alone or bool(common_rails(accusations))


def _failures_of_its_own(evidence: Evidence, name: str) -> list[Result]:
    """Repeated failures alone or in pairs that no other node accounts for."""
    members = evidence.fleet.members
    failed = [r for r in evidence.of[name] if len(r.members) <= 2 and not r.good and r.bad >= 2]
    return [
        result
        for result in failed
        if not any(
            other not in members or members[other].faulty or len(evidence.accusations(other)) >= 2
            for other in result.members
            if other != name
        )
    ]


def _struck(evidence: Evidence, blames: Sequence[Blame], uplinks: Uplinks) -> Iterator[str]:
    explained = {name for blame in blames for name in blame.nodes}
    explained |= {name for name, member in evidence.fleet.members.items() if member.faulty}
    for result in evidence.results:
        on_uneven_paths = uplinks.uneven and not evidence.is_local(result)
        if result.bad and explained.isdisjoint(result.members) and not on_uneven_paths:
            yield from result.members
    # A convicted node that was fast at times must not be released by one lucky try.
    for blame in blames:
        if blame.cause is Cause.NODE and any(result.mixed for result in evidence.of[blame.nodes[0]]):
            yield blame.nodes[0]
