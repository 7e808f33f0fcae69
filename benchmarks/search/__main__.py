"""Prints the search's figures for docs/benchmarks.md, and draws their chart."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from benchmarks.search.chart import chart
from benchmarks.search.scenarios import BURSTY, STEADY, Score, measure

SCENARIOS = STEADY | BURSTY
HEADING = (
    *("Fleet", "Tool", "Fleets", "Rounds", "In one round", "Tests", "Minutes", "Node-minutes"),
    *("Bad nodes missed", "Switches named", "Failure reported", "Wrong blame", "Wrong taint"),
)

Scores = dict[str, dict[str, Score]]
"""By scenario, then by algorithm."""


def _row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _rounds(score: Score) -> float:
    return score.rounds / score.runs


def _tests(score: Score) -> float:
    return score.tests / score.runs / score.nodes


def _of(count: int, total: int) -> str:
    return f"{count:,} of {total:,}" if total else ""


def _cells(score: Score, *, own: bool) -> list[object]:
    left_open = f" ({score.left_open:,} left open)" if score.left_open else ""
    return [
        score.fleets,
        f"{_rounds(score):.2f}",
        f"{score.in_one_round / score.runs:.0%}",
        f"{_tests(score):.3f}",
        f"{score.seconds / score.runs / 60:.1f}" if score.seconds else "",
        f"{score.node_seconds / score.runs / score.nodes / 60:.2f}" if score.seconds else "",
        _of(score.missed, score.bad) + left_open,
        _of(score.switches_named, score.switches),
        score.fleets_with_a_failure if own else "",
        score.fleets_with_wrong_blame,
        score.fleets_with_wrong_taints if own else "",
    ]


def _chart(scores: Scores, nodes: int) -> str:
    figures = {
        "Rounds": _rounds,
        "Tests per node": _tests,
        "Faults missed, %": lambda s: (
            100 * (s.missed + s.switches - s.switches_named) / max(1, s.bad + s.switches)
        ),
        "Healthy nodes blamed, %": lambda s: 100 * s.wrongly_blamed / (s.fleets * s.nodes - s.bad),
    }
    panels = {
        heading: {
            scenario: {n: figure(s) for n, s in by_name.items()} for scenario, by_name in scores.items()
        }
        for heading, figure in figures.items()
    }
    return chart(f"Steady faults in simulated fleets of {nodes} nodes. Shorter is better.", panels)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument(
        "scenarios", nargs="*", metavar="SCENARIO", help="`steady` (the default), `bursts` or a name"
    )
    parser.add_argument("--nodes", type=int, default=128, help="nodes in each fleet")
    parser.add_argument("--fleets", type=int, default=10, help="fleets for each scenario")
    parser.add_argument("--chart", type=Path, help="where to write an SVG chart")
    parser.add_argument("--direct", action="store_true", help="run the search alone, which is far faster")
    options = parser.parse_args()
    if options.direct and options.chart:
        parser.error("--chart compares four tools, so it does not go with --direct")
    if options.fleets < 1 or options.nodes < 8:
        parser.error("--fleets must be at least 1, and --nodes at least 8")
    sets = {"steady": STEADY, "bursts": BURSTY}
    names = [name for given in options.scenarios or ["steady"] for name in sets.get(given, [given])]
    if unknown := set(names) - SCENARIOS.keys():
        parser.error(f"there is no scenario {min(unknown)!r}; these exist: {'; '.join(SCENARIOS)}")

    print(f"{options.nodes:,} nodes\n\n{_row(HEADING)}\n{'|---' * len(HEADING)}|")
    scores: Scores = {}
    for name in names:
        scores[name] = measure(name, SCENARIOS[name], options.nodes, options.fleets, direct=options.direct)
        for tool, score in scores[name].items():
            print(_row([name, tool, *_cells(score, own=tool.startswith("trainready"))]), flush=True)
    if options.chart:
        options.chart.write_text(_chart(scores, options.nodes))


if __name__ == "__main__":
    main()
