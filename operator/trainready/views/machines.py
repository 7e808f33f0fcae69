"""The machines that have failed, the worst first, and the timeline of one."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from pydantic import ValidationError
from rich.text import Text

from trainready.api.machine import HISTORY_KIND, KEPT_FOR, Happening, MachineEvent, MachineHistory
from trainready.api.repair import RepairProgress
from trainready.api.units import Time
from trainready.facts.node import Node
from trainready.findings import Model, Reason
from trainready.kube import Client, Json
from trainready.kube.client import ignoring
from trainready.kube.kinds import HISTORIES, NODES
from trainready.rules.common import counted
from trainready.views.check import NoAnswer
from trainready.views.terminal import Piece, heading, line, styled, table
from trainready.views.words import absolute, relative

_STYLES = {"Recurring": "Failure", "Failing": "Failure", "Failed": "Failure", "Passed": "Passed"}


class Machine(Model):
    """A MachineHistory, summed up."""

    name: str
    node: str
    """Its latest name."""
    state: str
    """Recurring, Failing, Passed, or Gone once it has no Node."""
    failures: int
    reasons: dict[Reason, int]
    repairs: int
    """How many were requested."""
    last_failure_time: Time | None
    earlier_names: tuple[str, ...]
    gpus: tuple[str, ...]
    events: tuple[MachineEvent, ...]


def _state(history: MachineHistory, nodes: Container[str]) -> str:
    if history.node_uid is None or history.node_uid not in nodes:
        return "Gone"
    return "Recurring" if history.recurring_since else "Failing" if history.outage else "Passed"


def _machine(name: str, history: MachineHistory, nodes: Container[str]) -> Machine:
    """`nodes` has the UIDs of the Nodes that exist."""
    failures = [event for event in history.events if event.type is Happening.FAILED]
    return Machine(
        name=name,
        node=history.node_name,
        state=_state(history, nodes),
        failures=len(failures),
        reasons=dict(Counter(event.reason for event in failures if event.reason).most_common()),
        repairs=sum(event.type is Happening.REQUESTED for event in history.events),
        last_failure_time=failures[-1].time if failures else None,
        earlier_names=tuple(dict.fromkeys(e.node for e in history.events if e.node != history.node_name)),
        gpus=history.gpus,
        events=history.events,
    )


def _readable(bodies: Iterable[Json], nodes: Container[str]) -> Iterator[Machine]:
    """The operator ignores a history that it cannot read, too."""
    for body in bodies:
        with suppress(ValidationError):
            yield _machine(body["metadata"]["name"], MachineHistory.model_validate(body.get("status")), nodes)


def _worst_first(machines: Iterable[Machine]) -> list[Machine]:
    def badness(one: Machine) -> tuple[object, ...]:
        last = one.last_failure_time.timestamp() if one.last_failure_time else 0
        return one.state != "Recurring", one.state == "Gone", -one.failures, -last, one.name

    return sorted(machines, key=badness)


async def read_machines(client: Client, wanted: str | None) -> list[Machine]:
    """All machines with a history, or those that have had this name or this GPU."""
    if not await client.serves(HISTORIES):
        raise NoAnswer(f"this cluster has no {HISTORY_KIND} resource; are trainready's CRDs up to date?")
    nodes = {body["metadata"]["uid"] async for body in client.items(replace(NODES, metadata_only=True))}
    machines = _worst_first(_readable([body async for body in client.items(HISTORIES)], nodes))
    if wanted is None:
        return machines
    return [one for one in machines if wanted in (one.name, one.node, *one.earlier_names, *one.gpus)]


async def read_machine(client: Client, node: Node) -> Machine | None:
    """The node's machine, if it has a history and the user may read that."""
    with ignoring(403, 404):
        own = [
            one async for one in client.items(HISTORIES) if one.get("status", {}).get("nodeUid") == node.uid
        ]
        return next(_readable(own, {node.uid}), None)
    return None


async def machines_among(client: Client, uids: Container[str]) -> list[Machine]:
    """All machines, if the user may read histories. One that has none of these Nodes is Gone."""
    with ignoring(403, 404):
        return list(_readable([body async for body in client.items(HISTORIES)], uids))
    return []


def _event_cells(event: MachineEvent, renamed: bool) -> tuple[Piece | None, ...]:
    what = f"{event.action} for {event.reason}" if event.action else event.reason
    detail = ": ".join(filter(None, (what, event.message)))
    kind = styled(event.type, _STYLES.get(event.type, ""))
    return absolute(event.time), event.node if renamed else None, kind, detail


def timeline_lines(machine: Machine) -> Iterator[Text]:
    failures = counted(machine.failures, "failure")
    yield from heading(f"Machine {machine.name}: {failures} in {KEPT_FOR.days} days")
    rows = (_event_cells(event, bool(machine.earlier_names)) for event in machine.events)
    yield from table(("WHEN", "NODE", "EVENT", "DETAIL"), rows) if machine.events else ()


def repair_line(repair: RepairProgress, now: datetime) -> Text:
    since = relative(repair.since, now)
    return line(
        "  Repair    ", f"{repair.action} for {repair.reason}: {repair.state} ({since}). {repair.message}"
    )


def _machine_cells(machine: Machine, now: datetime) -> tuple[Piece | None, ...]:
    reasons = ", ".join(f"{reason} ({count})" for reason, count in machine.reasons.items())
    last = relative(machine.last_failure_time, now) if machine.last_failure_time else None
    figures = str(machine.failures), str(machine.repairs), last, reasons
    state = styled(machine.state, _STYLES.get(machine.state, ""))
    return machine.node, state, *figures, ", ".join(machine.earlier_names), machine.name


def machines_lines(machines: Sequence[Machine], total: int, now: datetime) -> Iterator[Text]:
    if not machines:
        yield line(f"No machine has had a failure of its own in the last {KEPT_FOR.days} days.")
        return
    header = ("NODE", "STATE", "FAILURES", "REPAIRS", "LAST FAILED", "REASONS", "ONCE CALLED", "HISTORY")
    yield from table(header, (_machine_cells(machine, now) for machine in machines))
    if total > len(machines):
        yield line(f"  and {total - len(machines):,} more; --top 0 lists all")
