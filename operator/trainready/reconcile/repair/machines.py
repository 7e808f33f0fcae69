"""The histories of all machines during one review: whose each one is, and which are dropped."""

import hashlib
from collections.abc import Mapping
from datetime import datetime, timedelta

from trainready.api.machine import KEPT_FOR, MAX_MACHINES, Happening, MachineHistory
from trainready.facts.node import Node
from trainready.facts.same_machine import same_machine
from trainready.reconcile.actions import DeleteHistory, SaveHistory
from trainready.reconcile.remediation.quarantine import is_tainted
from trainready.reconcile.schedule import NEVER
from trainready.reconcile.state import State

WEEK = timedelta(days=7)


class Machines(dict[str, MachineHistory]):
    """The histories as they are to be, by their objects' names."""

    def __init__(self, state: State, now: datetime) -> None:
        self._stored: Mapping[str, MachineHistory] = state.histories or {}
        super().__init__(self._stored)
        self._state, self._now = state, now
        self.usable = state.histories is not None
        self._nodes = {node.uid: node for node in state.all_nodes} if self else {}
        self._by_node = {history.node_uid: name for name, history in self.items()}
        # Virtual machines may show the same GPU, so a history leaves only a Node that is gone or down.
        self._by_gpu = {
            gpu: name
            for name, history in self.items()
            if not ((node := self._nodes.get(history.node_uid or "")) and node.ready_since)
            for gpu in history.gpus
        }

    def name_of(self, node: Node) -> str | None:
        """The history that belongs to the node."""
        name = self._by_node.get(node.uid)
        return name if name and name in self and self[name].node_uid == node.uid else None

    def recognised(self, node: Node, gpus: tuple[str, ...]) -> str | None:
        """The history of a machine with these GPUs that is no other running node."""
        for gpu in gpus if self._by_gpu and node.ready_since else ():
            name = self._by_gpu.get(gpu)
            history = self.get(name) if name else None
            # Another check may not have seen yet that this boot is one of other hardware.
            outdated = history and history.node_uid is None and history.boot_id == node.boot_id
            if history and not outdated and same_machine(history.gpus, gpus):
                return name
        return None

    def attach(self, name: str, node: Node) -> None:
        self[name] = self[name].replace(node_name=node.name, node_uid=node.uid, boot_id=node.boot_id)
        self._by_node[node.uid], self._nodes[node.uid] = name, node
        for gpu in self[name].gpus:
            self._by_gpu.pop(gpu, None)

    def begin(self, node: Node, gpus: tuple[str, ...]) -> str | None:
        """A new history, if there is room. A tainted node may displace the one that matters least."""
        if len(self) >= MAX_MACHINES:
            tainted = is_tainted(self._state, node)
            spare = [name for name, history in self.items() if not self._needed(history)] if tainted else []
            if not spare:
                return None
            del self[min(spare, key=lambda name: (self[name].failures, _last_time(self[name]), name))]
        name = f"machine-{hashlib.sha256(f'{node.uid}/{gpus}/{self._now}'.encode()).hexdigest()[:10]}"
        self[name] = MachineHistory(gpus=gpus, node_name=node.name)
        self.attach(name, node)
        return name

    def _in_use(self, history: MachineHistory) -> bool:
        """Whether a check keeps the machine's Node out of service."""
        state, outage = self._state, history.outage
        watched = outage is not None and (outage.check == state.check.name or outage.check in state.checks)
        return watched and history.node_uid in self._nodes

    def _needed(self, history: MachineHistory) -> bool:
        """Whether a taint, or one of the limits on repairs, rests on it."""
        request = history.last(Happening.REQUESTED)
        return self._in_use(history) or (request is not None and request.time > self._now - WEEK)

    def expire(self) -> datetime:
        """Drops old events, and the histories that have none left. Returns when the next one is old."""
        cutoff = self._now - KEPT_FOR
        for name, history in list(self.items()):
            if history.events and history.events[0].time <= cutoff:
                self[name] = history = history.with_events(
                    tuple(e for e in history.events if e.time > cutoff)
                )
            if not (history.events or self._in_use(history)):
                del self[name]
        return min((one.events[0].time + KEPT_FOR for one in self.values() if one.events), default=NEVER)

    def writes(self) -> list[SaveHistory | DeleteHistory]:
        stored = self._stored
        changed = ((name, one) for name, one in self.items() if one is not stored.get(name))
        saves = (SaveHistory(name, one) for name, one in changed if one != stored.get(name))
        return [*(DeleteHistory(name) for name in stored if name not in self), *saves]


def _last_time(history: MachineHistory) -> datetime:
    return history.events[-1].time if history.events else NEVER
