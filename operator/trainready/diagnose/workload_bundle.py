"""A job's steps from all of its files, and what a support ticket needs of them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from trainready.diagnose.format import Context, Document, Section
from trainready.facts.steps import Step, StepTimes, TrainingLog
from trainready.mfu import Job, Refused, calculate
from trainready.mfu.logs import job_from_log
from trainready.rules.ranks import by_worker
from trainready.rules.runs import Worker, runs_of, typical

_RANK_IN_NAME = re.compile(r"rank[-_ ]?(\d{1,7})(?!\d)", re.IGNORECASE)


def all_steps(
    documents: Sequence[Document[Any]], kind: type[StepTimes] | type[TrainingLog], context: Context
) -> list[Step]:
    """Each with its path, and with the rank and node that the file's name or other evidence gives."""
    steps: list[Step] = []
    groups: list[set[Worker] | None] = []
    for document in documents:
        if not isinstance(document.value, kind):
            continue
        own = _located(document, context)
        workers = {(step.node if step.rank is None else None, step.rank) for step in own}
        # Files are of one job only if they hold different ranks. One rank writes Megatron's whole log.
        alone = (None, None) in workers or getattr(document.value, "framework", "").startswith("Megatron")
        joinable = (index for index, taken in enumerate(groups) if taken and taken.isdisjoint(workers))
        group = len(groups) if alone else next(joinable, len(groups))
        if group == len(groups):
            groups.append(None if alone else set())
        if (taken := groups[group]) is not None:
            taken |= workers
        for step in own:
            step.group = group
        steps += own
    return steps


def _located(document: Document[Any], context: Context) -> list[Step]:
    named = _RANK_IN_NAME.search(PurePosixPath(document.path).name)
    # A file with several ranks may have been gathered from every node, on the one where it was read.
    one_rank = len({step.rank for step in document.value.steps}) == 1
    steps = []
    for step in document.value.steps:
        rank = int(named[1]) if named and step.rank is None else step.rank
        node = step.node
        if node is None and rank is not None:
            node = context.rank_hosts.get(rank) or (document.node if one_rank else None)
        steps.append(replace(step, path=document.path, rank=rank, node=node))
    return steps


def bundle_sections(context: Context) -> list[Section]:
    sections = [Section("mfu.txt", "\n".join(_mfu(context))), Section("rank-times.csv", _rank_times(context))]
    return [section for section in sections if section.text]


def _mfu(context: Context) -> Iterator[str]:
    for document in context.documents:
        if isinstance(document.value, TrainingLog):
            yield document.path
            try:
                result = calculate(Job(gpu=context.hints.gpu).over(job_from_log(document.value)))
            except Refused as refusal:
                yield f"  No MFU from the log alone. For `trainready mfu`, {refusal}.\n"
            else:
                yield from (f"  {line}" for line in (*result.arithmetic, *result.notes))
                yield f"  MFU {result.mfu:.1%}, HFU {result.hfu:.1%}\n"


def _rank_times(context: Context) -> str:
    rows = []
    for kind in (StepTimes, TrainingLog):
        for number, run in enumerate(runs_of(all_steps(context.documents, kind, context)), 1):
            for (node, rank), steps in by_worker(run).items():
                times = [typical(steps, name) for name in ("seconds", "wait", "compute", "collective")]
                if any(times):
                    figures = ("" if time is None else f"{time:.6g}" for time in times)
                    rows.append([_text(run.job) or number, rank, _text(node), len(steps), *figures])
    if not rows:
        return ""
    out = io.StringIO()
    medians = [f"median_{name}_s" for name in ("step_time", "batch_wait", "compute", "collective")]
    csv.writer(out, lineterminator="\n").writerows([["run", "rank", "node", "rows", *medians], *rows])
    return out.getvalue()


def _text(name: str | None) -> str | None:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name and name[0] in "=+-@" else name
