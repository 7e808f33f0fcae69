"""Counters. Two captures give a rate for the operator's rules; one capture can only raise a suspicion."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from trainready.facts.files import Hints
from trainready.facts.host import Gpu, HostFacts, Nic
from trainready.facts.network.error_limits import LINK_LIMITS, UNWATCHED_EVENTS
from trainready.facts.reading import Reading, Sample
from trainready.findings import Finding, Reason, Scope, Severity, finding
from trainready.rules.baseline import Baseline
from trainready.rules.cited import Citation, Cited, again, at, cited, suspicion
from trainready.rules.common import listed
from trainready.rules.network.counters import (
    LEAST_CONGESTION_EVENTS,
    NVLINK_LIMITS,
    PAUSES_PER_SECOND,
    Span,
    assess_counters,
)
from trainready.rules.network.ports import shape_of

LONGEST_GAP_SECONDS = 3600
"""Where the time between two captures is unknown, a rise fails only if it would over this long."""
_LEAST_FILE_GAP_SECONDS = 5

_PAUSES = ("rx_pause_duration", "rx_pause_ctrl_phy", "tx_pause_ctrl_phy")
_MARKS = ("np_ecn_marked_roce_packets", "rp_cnp_handled", "np_cnp_sent")
_COUNTERS_OF = {
    Reason.LINK_ERRORS: tuple(LINK_LIMITS),
    Reason.NVLINK_ERRORS: tuple(NVLINK_LIMITS),
    Reason.PAUSE_STORM: _PAUSES,
    Reason.CONGESTION: _MARKS,
}
_COMMANDS = {
    "ethtool -S": "ethtool -S INTERFACE",
    "perfquery": "perfquery",
    "sysfs": "grep -r . /sys/class/infiniband/*/ports/*/*counters",
    "nvidia-smi nvlink": "nvidia-smi nvlink -e",
}
_A_MOMENT = re.compile(r"before|after|first|second|start|end|old|new|^t\d", re.IGNORECASE)


class _Taken(NamedTuple):
    output: Reading
    sample: Sample

    @property
    def counters(self) -> dict[str, int]:
        """Its counters, with pause frames under one name whether counted by port, by priority or both."""
        counters = dict(self.sample.counters)
        for way in ("rx", "tx"):
            if (frames := counters.pop(f"{way}_pause", None)) is not None:
                counters[f"{way}_pause_ctrl_phy"] = max(frames, counters.get(f"{way}_pause_ctrl_phy", 0))
        return counters

    def shows(self, counter: str) -> Citation:
        names = [name for name in (counter, counter.removesuffix("_ctrl_phy")) if name in self.sample.lines]
        return at(self.output.path, self.sample.lines[max(names, key=self.sample.counters.__getitem__)])


def judge_counters(found: Sequence[Reading], hints: Hints) -> Iterator[Cited]:
    series: dict[Hashable, list[_Taken]] = defaultdict(list)
    for output in found:
        folder = output.folder.parent if _A_MOMENT.search(output.folder.name) else output.folder
        for sample in output.samples:
            place = sample.identity or (output.node or folder, sample.device)
            series[output.tool, place].append(_Taken(output, sample))
    single = []
    for taken in series.values():
        taken.sort(key=lambda one: (one.output.time or 0, sum(one.counters.values())))
        pairs = [(a, b) for a, b in pairwise(taken) if _follows(a, b)]
        paired = {id(one) for pair in pairs for one in pair}
        single += [one for one in taken if id(one) not in paired]
        worst: dict[Reason, Cited] = {}
        for result in (result for pair in pairs for result in _rises(*pair, hints)):
            known = worst.get(result.finding.reason)
            if known is None or result.finding.rank < known.finding.rank:
                worst[result.finding.reason] = result
        yield from worst.values()
    yield from _high_since_boot(single)


def _follows(before: _Taken, after: _Taken) -> bool:
    """Whether `after` is a later capture of the same device. Counters fall only at a reset."""
    old, new = before.counters, after.counters
    shared = old.keys() & new.keys()
    same_run = before.output.path == after.output.path
    if same_run and before.sample.line > after.sample.line:
        return False
    return bool(shared) and all(new[name] >= old[name] for name in shared)


def _gap(before: Reading, after: Reading, hints: Hints) -> tuple[float, str] | None:
    if hints.interval_seconds:
        return hints.interval_seconds, ""
    if before.time and after.time and after.time > before.time:
        return after.time - before.time, ""
    if after.slept:
        return after.slept, ""
    if before.modified and after.modified and after.modified - before.modified >= _LEAST_FILE_GAP_SECONDS:
        return after.modified - before.modified, ", going by the files' times"
    return None


def _rises(before: _Taken, after: _Taken, hints: Hints) -> Iterator[Cited]:
    old, new = before.counters, after.counters
    rises = {name: new[name] - old[name] for name in new if name in old}
    if gap := _gap(before.output, after.output, hints):
        findings = _assess(after, rises, gap[0], f"in {gap[0]:.0f}s{gap[1]}")
    else:
        findings = _assess(after, rises, LONGEST_GAP_SECONDS, "between the captures, if an hour apart")
        sure = {found.reason for found in findings}
        fix = (
            f"Say how far apart the captures were: {again(before.output.path, 'LATER_FILE --interval 60s')}."
        )
        if before.output.path == after.output.path:
            fix = fix.replace(" LATER_FILE", "")
        for found in _assess(after, rises, 1, "between the captures"):
            if found.reason not in sure:
                name = _telling(found, rises)
                message = f"{after.sample.device}: {name} rose by {rises[name]}, in an unknown time."
                findings.append(suspicion(found.reason, message, fix, device=after.sample.device))
    for found in findings:
        name = _telling(found, rises)
        yield cited(found.replace(node=after.output.node, rail=None), before.shows(name), after.shows(name))


def _telling(found: Finding, rises: Mapping[str, int]) -> str:
    names = [name for name in _COUNTERS_OF[found.reason] if rises.get(name)]
    return next((name for name in names if name in found.message), names[0])


def _assess(taken: _Taken, rises: dict[str, int], seconds: float, when: str) -> list[Finding]:
    name = taken.sample.device
    if taken.output.tool == "nvidia-smi nvlink":
        host = HostFacts(probe="host", gpus=(Gpu(index=int(name.removeprefix("GPU"))),))
        return list(
            assess_counters(host, shape_of([]), Baseline(), [Span({name: rises}, seconds, when)]).findings
        )
    # The rule prefers time spent paused to frames, but not every NIC keeps that time.
    nic = Nic(name=name, counters={"rx_pause_duration": 1} if rises.get("rx_pause_duration") else {})
    span = Span({nic.key: rises}, seconds, when)
    findings = list(assess_counters(HostFacts(probe="host"), shape_of([nic]), Baseline(), [span]).findings)
    reasons = {found.reason for found in findings}
    sent = rises.get("tx_pause_ctrl_phy", 0) / seconds
    if taken.output.tool == "PFC counters":
        findings = [
            f.replace(message=f.message.replace("paused ", "paused the device on ", 1)) for f in findings
        ]
        name = f"The device on {name}"
    if sent >= PAUSES_PER_SECOND and Reason.PAUSE_STORM not in reasons:
        findings.append(
            finding(
                Reason.PAUSE_STORM,
                f"{name} sent {sent:.0f} pauses a second {when}, so it cannot keep up with what arrives.",
                scope=Scope.NODE,
                fix="Check that host's PCIe link with `sudo lspci -vvv`, and that congestion control is on.",
                device=taken.sample.device,
                observed=f"{sent:.0f} a second",
                expected=f"under {PAUSES_PER_SECOND} a second",
            )
        )
    marks = max(rises.get(counter, 0) for counter in _MARKS)
    if "port_rcv_packets" not in rises and marks >= LEAST_CONGESTION_EVENTS * max(seconds, 1):
        message = f"{name}: ECN marks or CNPs rose by {marks} {when}."
        findings.append(finding(Reason.CONGESTION, message, device=taken.sample.device))
    return findings


def _high_since_boot(single: Sequence[_Taken]) -> Iterator[Cited]:
    """One warning for each output and reason. Healthy counters are seldom zero, so small ones pass."""
    least = {
        name: max(limit.least, UNWATCHED_EVENTS) for name, limit in (LINK_LIMITS | NVLINK_LIMITS).items()
    }
    least |= dict.fromkeys((*_PAUSES[1:], *_MARKS), LEAST_CONGESTION_EVENTS)
    raised: dict[tuple[Reading, Reason], list[tuple[_Taken, str]]] = defaultdict(list)
    for taken in single:
        counters = taken.counters
        for reason, names in _COUNTERS_OF.items():
            if high := [name for name in names if name in least and counters.get(name, 0) >= least[name]]:
                raised[taken.output, reason].append((taken, max(high, key=counters.__getitem__)))
    for (output, reason), entries in raised.items():
        entries.sort(key=lambda entry: -entry[0].counters[entry[1]])
        texts = [f"{name} of {taken.sample.device} is {taken.counters[name]}" for taken, name in entries]
        command = _COMMANDS.get(output.tool)
        twice = (
            f"for i in 1 2; do date; {command}; sleep 60; done"
            if command
            else "show priority-flow-control counters"
        )
        warning = finding(
            reason,
            f"{listed(texts, 3)}. Counters run from boot, so only a rise would show a fault.",
            severity=Severity.WARNING,
            fix=f"Under load, run `{twice}`{'' if command else ' twice'}, and pass both captures.",
            node=output.node,
            device=entries[0][0].sample.device,
        )
        yield cited(warning, *(taken.shows(name) for taken, name in entries[:3]))
