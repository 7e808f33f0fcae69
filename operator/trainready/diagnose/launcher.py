"""The log of trainready's own launcher, as a test that was repeated by hand leaves it.

Its steps mean different things: a loopback is slower than NVLink on purpose, and one rail than eight.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainready.diagnose import nccl
from trainready.diagnose.citing import cited, has, unmeasured
from trainready.diagnose.format import Chunk, Context, Document, Format
from trainready.diagnose.held import Held
from trainready.diagnose.nccl_output import NcclOutput
from trainready.findings import Reason, Scope, finding
from trainready.rig.transcript import LABELLED_LINE
from trainready.rules.cited import Cited, Evidence
from trainready.rules.evidence import listed
from trainready.rules.floors import OF_MEDIAN
from trainready.rules.trials import assess_transport, rate, slow_rails

_WORKER = re.compile(r"worker (\S+) hostname=(\S+)(.*)")
_DEVICE = re.compile(r"\sDevice +: (\S+)")

Lines = dict[int, str]


@dataclass(frozen=True)
class Step:
    """A step's best try."""

    output: NcclOutput
    busbw: float | None
    line: int


@dataclass(frozen=True)
class LauncherLog:
    steps: Mapping[str, Step]
    nodes: Mapping[str, str]
    """By the worker's host name."""
    nics: Mapping[str, Mapping[str, str]]
    """Each node's NICs, by PCI address."""
    devices: Mapping[str, str]
    """The NIC that each `write/` step sent from."""
    problem: tuple[int, str] | None

    def figures(self, kind: str) -> dict[str, float]:
        split = ((label.partition("/"), step.busbw) for label, step in self.steps.items())
        return {name: busbw for (own, _, name), busbw in split if own == kind and busbw is not None}

    def nic(self, node: str, rail: int) -> str | None:
        """Only the sender names its NIC. Like nodes have a rail's NIC at one address."""
        sent = self.devices.get(f"write/{rail}")
        addresses = {address for nics in self.nics.values() for address, name in nics.items() if name == sent}
        return self.nics.get(node, {}).get(addresses.pop()) if len(addresses) == 1 else None


def _try(lines: Lines) -> Step | None:
    """Other steps' lines, which may lie in between, are left blank, so that the numbers stay true."""
    first, reader = min(lines), nccl.TEXT.reader()
    text = "".join(lines.get(number, "") + "\n" for number in range(first, max(lines) + 1))
    reader.feed(Chunk(first, text, text))
    if (output := reader.finish()) is None:
        return None
    row = output.runs[0].largest if output.runs and not output.runs[0].failed else None
    return Step(output, row.busbw if row else None, row.line if row else first)


def _parse(text: str, first: int) -> LauncherLog:
    tries: dict[str, dict[str, Lines]] = defaultdict(lambda: defaultdict(dict))
    for number, line in enumerate(text.split("\n"), first):
        if match := LABELLED_LINE.search(line):
            tries[match[1]][match[2]][number] = match[3].rstrip("\r")
    rig = tries.pop("rig", {}).get("0", {})
    workers = [match for line in rig.values() if (match := _WORKER.match(line))]
    steps, devices = {}, {}
    for label, attempts in tries.items():
        if label.startswith("write/"):
            written = "\n".join(line for lines in attempts.values() for line in lines.values())
            if device := _DEVICE.search(written):
                devices[label] = device[1]
        elif read := [step for lines in attempts.values() if (step := _try(lines))]:
            steps[label] = max(read, key=lambda step: step.busbw or 0)
    return LauncherLog(
        steps,
        nodes={worker[2].split(".")[0]: worker[1] for worker in workers},
        nics={worker[1]: dict(re.findall(r" (\S+)=(\S+)", worker[3])) for worker in workers},
        devices=devices,
        problem=next(((number, line) for number, line in rig.items() if line.startswith("problem ")), None),
    )


def _facts(log: LauncherLog) -> dict[str, Any]:
    return {"nodes": list(log.nics), "busbw_gbps": {label: step.busbw for label, step in log.steps.items()}}


def _narrowed(path: str, log: LauncherLog) -> Iterator[Cited]:
    """What the steps after a slow ring add: the rail, and the end of it that is slow by itself."""
    by_rail = {int(rail): busbw for rail, busbw in log.figures("rail").items() if rail.isdecimal()}
    rails, looped = slow_rails(by_rail), log.figures("loopback")
    behind = [node for node, busbw in looped.items() if busbw < OF_MEDIAN * max(looped.values())]
    node = behind[0] if len(behind) == 1 else None

    def seen(label: str) -> Evidence:
        return Evidence(path, log.steps[label].line, f"{label}: busbw {log.steps[label].busbw:g}GB/s")

    loopbacks = [seen(f"loopback/{name}") for name in looped]
    if node:
        best = rate(max(looped.values()))
        cause = f"Through its own NICs {node} reached {rate(looped[node])}, and its partner {best}"
        details: dict[str, Any] = {"node": node, "observed": rate(looped[node]), "expected": best}
        if not rails:
            yield cited(finding(Reason.BUS_BANDWIDTH_LOW, cause, **details), *loopbacks)
    else:
        cause = f"The cause may be a switch between {listed(list(log.nics))}, or the NIC at either end"
        details = {"scope": Scope.FABRIC, "fix": "Repeat the test with another partner for each node."}
    for rail, busbw in rails.items():
        usual, device = rate(max(by_rail.values())), log.nic(node, rail) if node else None
        which = f"Rail {rail} ({device})" if device else f"Rail {rail}"
        details |= {"rail": rail, "device": device, "observed": rate(busbw), "expected": usual}
        message = f"{which} alone reached {rate(busbw)}, against {usual}. {cause}"
        yield cited(finding(Reason.BUS_BANDWIDTH_LOW, message, **details), seen(f"rail/{rail}"), *loopbacks)


def _loopback_transport(path: str, step: Step) -> Iterator[Cited]:
    """In any other job on one node, the network does not matter."""
    for name, host in step.output.log.hosts.items():
        for found in assess_transport(host.transport, host.gdr, step.output.env).findings:
            yield cited(found.but(node=name), *(Evidence(path, None, line) for line in host.telling[:1]))


def _judge_one(document: Document[LauncherLog], context: Context) -> Iterator[Cited]:
    path, log = document.path, document.value
    rings = [label for label in log.steps if label.startswith("together/")]
    main = rings or [label for label in log.steps if label.startswith("loopback/")]
    if not main:
        line, why = log.problem or (None, "problem it was cut short, or its test did not start")
        message = f"The launcher measured nothing: {why.removeprefix('problem ')}."
        yield unmeasured(message, "Check the job's pods, and run it again.", Evidence(path, line, why))
        return

    def ordinary(label: str) -> list[Cited]:
        step = Document(path, "nccl-tests", log.steps[label].output)
        return list(nccl.TEXT.judge([step], context))

    found = [result for label in main for result in ordinary(label)]
    if not rings:
        found = [result for result in found if result.finding.reason is not Reason.NODE_BANDWIDTH_LOW]
        found += _loopback_transport(path, log.steps[main[0]])
    found += [result for label in log.steps if label.startswith("alone/") for result in ordinary(label)]
    symptoms = (Reason.BUS_BANDWIDTH_LOW, Reason.NOT_MEASURED)
    causes = [result for result in found if result.finding.fails and result.finding.reason not in symptoms]
    for result in causes or list(_narrowed(path, log)) or found:
        node = result.finding.node
        yield replace(result, finding=result.finding.but(node=log.nodes.get(node or "", node)))


def _judge(documents: Sequence[Document[LauncherLog]], context: Context) -> list[Cited]:
    return [result for document in documents for result in _judge_one(document, context)]


FORMAT: Format[LauncherLog] = Format(
    "launcher-log",
    has("[rig 0] worker ", "[rig 0] problem "),
    lambda: Held("a launcher's log", 16, _parse),
    _facts,
    _judge,
    whole_file=True,
)
