"""Nodes under suspicion, and other lists of nodes that have something in common, in words."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from trainready.api.report import Suspicion
from trainready.rules.common import counted
from trainready.views.words import ranges, relative

MAX_GROUPS = 6


def grouped(entries: Iterable[tuple[str, str]]) -> Iterator[str]:
    """A line for each text with the nodes that share it, from pairs of node and text."""
    groups: dict[str, list[str]] = {}
    for node, text in entries:
        groups.setdefault(text, []).append(node)
    for text, nodes in list(groups.items())[:MAX_GROUPS]:
        yield f"{ranges(nodes, 6)}: {text}"
    if rest := {node for nodes in list(groups.values())[MAX_GROUPS:] for node in nodes}:
        yield f"and {counted(len(rest), 'more node')}, which -o json lists"


def sign_words(sign: Suspicion, now: datetime) -> str:
    return f"{sign.message} ({relative(sign.since, now)})"


def suspects(signs: Iterable[tuple[str, Suspicion | None]], now: datetime) -> Iterator[str]:
    """A line for each sign. Those on the fewest nodes come first, since they say the most."""
    nodes: dict[Suspicion, list[str]] = {}
    for node, sign in signs:
        if sign:
            nodes.setdefault(sign, []).append(node)
    ordered = sorted(nodes, key=lambda sign: (len(nodes[sign]), now - sign.since))
    return grouped((node, sign_words(sign, now)) for sign in ordered for node in nodes[sign])
