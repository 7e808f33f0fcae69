"""Prints the tables of docs/benchmarks.md, and draws its chart."""

import argparse
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.search.chart import chart
from benchmarks.search.scenarios import ALGORITHMS, SCENARIOS, Score, measure
from benchmarks.search.unsteady import FLEETS, PLACES, harm

MAIN_SIZE = 1024
SEEDS = {16: 100, 64: 50, 256: 20, MAIN_SIZE: 200, 4096: 3}

Scores = dict[str, dict[str, Score]]


def _table(heading: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:], ""])


def _rounds(score: Score) -> float:
    return score.rounds / score.runs


def _tests(score: Score) -> float:
    return score.tests / score.runs / score.nodes


def _of(count: int, total: int) -> str:
    return f"{count:,} of {total:,}" if total else ""


def _in_full(scores: Scores) -> Iterator[list[object]]:
    for scenario, by_algorithm in scores.items():
        for position, (name, score) in enumerate(by_algorithm.items()):
            yield [
                "" if position else scenario,
                name,
                f"{_rounds(score):.2f} ({score.most_rounds})",
                f"{_tests(score):.2f}",
                f"{score.tries / score.runs / score.nodes:.2f}",
                _of(score.missed, score.bad)
                + (f" ({score.left_open:,} left open)" if score.left_open else ""),
                f"{score.wrongly_blamed:,}",
                _of(score.switches_named, score.switches),
            ]


def _by_size(nodes: int, scores: Scores) -> Iterator[list[object]]:
    for position, name in enumerate(ALGORITHMS):
        own = {scenario: by_algorithm[name] for scenario, by_algorithm in scores.items()}
        shown = [own[scenario] for scenario in ("Healthy", "1% bad", "5% bad")]
        every = own.values()
        yield [
            "" if position else f"{nodes:,} ({shown[0].seeds})",
            name,
            " / ".join(f"{_rounds(score):.1f}" for score in shown),
            " / ".join(f"{_tests(score):.2f}" for score in shown),
            _of(sum(score.missed for score in every), sum(score.bad for score in every)),
            f"{sum(score.wrongly_blamed for score in every):,}",
            _of(sum(score.switches_named for score in every), sum(score.switches for score in every)),
        ]


def _chart(scores: Scores) -> str:
    figures = {
        "Rounds": _rounds,
        "Tests per node": _tests,
        "Faults missed, %": lambda s: (
            100 * (s.missed + s.switches - s.switches_named) / max(1, s.bad + s.switches)
        ),
        "Healthy nodes blamed, %": lambda s: 100 * s.wrongly_blamed / (s.seeds * s.nodes - s.bad),
    }
    panels = {
        heading: {
            scenario: {n: figure(s) for n, s in by_name.items()} for scenario, by_name in scores.items()
        }
        for heading, figure in figures.items()
    }
    return chart(f"The search on {MAIN_SIZE:,} simulated nodes. Shorter is better.", panels)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", choices=list(SEEDS), default=list(SEEDS))
    parser.add_argument("--seeds", type=int, help="for every size, in place of the published numbers")
    parser.add_argument("--chart", type=Path, help=f"where to write the SVG chart of {MAIN_SIZE} nodes")
    options = parser.parse_args()
    if options.seeds is not None and options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if options.chart and MAIN_SIZE not in options.nodes:
        parser.error(f"--chart needs --nodes {MAIN_SIZE}")

    with ProcessPoolExecutor() as pool:
        pending = {
            nodes: {s: pool.submit(measure, s, nodes, options.seeds or SEEDS[nodes]) for s in SCENARIOS}
            for nodes in options.nodes
        }
        fleets = options.seeds or FLEETS
        harms = {
            where: [pool.submit(harm, where, labels, fleets) for labels in (True, False)] for where in PLACES
        }
        sizes = {nodes: {s: job.result() for s, job in jobs.items()} for nodes, jobs in pending.items()}

    outcome = ["Bad nodes missed", "Healthy nodes blamed", "Switches named"]
    if scores := sizes.get(MAIN_SIZE):
        print(_table(["Fleet", "", "Rounds (most)", "Tests", "Tries", *outcome], _in_full(scores)))
        if options.chart:
            options.chart.write_text(_chart(scores))
    rows = (row for nodes, scores in sizes.items() for row in _by_size(nodes, scores))
    print(_table(["Nodes (seeds)", "", "Rounds", "Tests", *outcome], rows))
    heading = [
        f"Of {fleets:,} fleets",
        "Labels: blamed",
        "wrongly fenced",
        "No labels: blamed",
        "wrongly fenced",
    ]
    print(_table(heading, ([where, *jobs[0].result(), *jobs[1].result()] for where, jobs in harms.items())))


if __name__ == "__main__":
    main()
