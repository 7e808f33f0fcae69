"""Each check's DaemonSet of watchers, the state of its pods, and the facts in their logs."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pydantic import ValidationError

from trainready.api import names
from trainready.api.report import ReportStatus
from trainready.checks.watcher import OUTAGE_GRACE, Outage, Sighting, Watchers
from trainready.checks.watcher_pods import CONTAINER, SPEC_HASH_ANNOTATION, daemon_set_name
from trainready.facts.node import Node
from trainready.facts.packed import pack
from trainready.facts.watch import WatchFacts
from trainready.findings import Reason, one_line
from trainready.kube import ApiError, Client, Informer, Json
from trainready.kube.kinds import DAEMON_SETS, PODS

logger = logging.getLogger(__name__)

PARALLEL_LOG_READS = 16
MAX_FACTS_BYTES = 256 << 10
# A kubelet's `tailLines` counts the records of the log's file. CRI-O cuts a line into records of 8 KiB, and
# containerd into 16 KiB, so the last record alone is only the end of the facts.
TAIL_RECORDS = MAX_FACTS_BYTES // (8 << 10)
READ_SECONDS = 10
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 300
# A node's clock may be this far behind the operator's.
CLOCK_SKEW = timedelta(minutes=1)
RETRY_REFUSED = timedelta(minutes=1)


class _Pod(NamedTuple):
    check: str
    node: str
    name: str
    signal: datetime | None
    """When its readiness last changed, once its container runs."""
    problem: str | None
    """Why it is not Ready."""


def _pod(body: Json) -> _Pod | None:
    metadata, status = body["metadata"], body.get("status") or {}
    if not (node := body["spec"].get("nodeName")) or metadata.get("deletionTimestamp"):
        return None
    ready: Json = next((c for c in status.get("conditions") or () if c["type"] == "Ready"), {})
    container: Json = next(iter(status.get("containerStatuses") or ()), {})
    state = container.get("state") or {}
    cause = (container.get("lastState") or {}).get("terminated") or state.get("waiting") or status
    why = cause.get("message") or cause.get("reason") or "it has not started"
    problem = f"its pod {metadata['name']} " + ("does not answer" if "running" in state else f"fails: {why}")
    changed = ready.get("lastTransitionTime") if "running" in state else None
    return _Pod(
        metadata["labels"][names.WATCHER_LABEL],
        node,
        metadata["name"],
        datetime.fromisoformat(changed) if changed else None,
        None if ready.get("status") == "True" else one_line(problem, 300),
    )


def _spec_hash(daemon_set: Json) -> str:
    return str((daemon_set["metadata"].get("annotations") or {}).get(SPEC_HASH_ANNOTATION, "none"))


class _OfCheck:
    def __init__(self) -> None:
        self.pods: dict[str, _Pod] = {}
        self.sightings: dict[str, Sighting] = {}
        self.last_read: dict[str, int] = {}
        """A hash of each node's last facts. They are read at both ends of a signal, and judged once."""
        self.unreadable: dict[str, str] = {}
        self.outages: dict[str, Outage] = {}
        self.stale = True
        """Whether the outages are to be worked out again."""
        self.caught_up = False
        self.refused: tuple[datetime, str] | None = None


class WatcherCache:
    def __init__(self, client: Client, namespace: str, changed: Callable[[str], None]) -> None:
        """The callback `changed` gets the name of a check that has news."""
        self._client, self._namespace, self._changed = client, namespace, changed
        self._checks: dict[str, _OfCheck] = defaultdict(_OfCheck)
        self._reads: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._read_slots = asyncio.Semaphore(PARALLEL_LOG_READS)
        ours = names.WATCHER_LABEL
        self.pods = Informer(client, PODS, _pod, self._pod_changed, namespace, labelSelector=ours)
        self.daemon_sets = Informer(
            client,
            DAEMON_SETS,
            lambda body: (body["metadata"]["labels"][ours], _spec_hash(body)),
            lambda old, new: changed((new or old or ("",))[0]),
            namespace,
            optional=True,
            labelSelector=ours,
        )

    async def keep(self, check: str, wanted: Json | None) -> None:
        """Makes the check's DaemonSet what is wanted. A refusal becomes each node's outage."""
        own, name, now = self._checks[check], daemon_set_name(check), datetime.now(UTC)
        key = f"{self._namespace}/{name}"
        present = self.daemon_sets.items.get(key)
        if present == (wanted and (check, _spec_hash(wanted))) or (own.refused and now < own.refused[0]):
            return
        try:
            if wanted is None:
                await self._client.delete(DAEMON_SETS, name, self._namespace)
                self.daemon_sets.forget(key)
            elif present:
                path = DAEMON_SETS.path(name, self._namespace)
                self.daemon_sets.absorb(await self._client.request("PUT", path, wanted))
            else:
                self.daemon_sets.absorb(await self._client.create(DAEMON_SETS, wanted))
            own.refused = None
        except ApiError as error:
            logger.warning("The DaemonSet %s cannot be written: %s", name, error)
            own.refused = now + RETRY_REFUSED, one_line(f"the DaemonSet {name} is refused: {error}", 300)
        own.stale = True

    def forget(self, check: str) -> None:
        """Drops what was read for a check that watches no more."""
        own = self._checks[check]
        own.sightings, own.last_read, own.outages, own.caught_up, own.stale = {}, {}, {}, False, True

    def of(
        self, check: str, nodes: Mapping[str, Node], reports: Mapping[str, ReportStatus], *, moved: bool
    ) -> Watchers:
        """The check's watchers. `moved` says that its nodes may have changed since the last call."""
        own = self._checks[check]
        if not own.caught_up:
            own.caught_up = True
            for name, stored in reports.items():
                if any(found.reason is Reason.WATCHER_DOWN for found in stored.findings):
                    own.outages[name] = Outage(datetime.now(UTC) - OUTAGE_GRACE, "")
            for pod in own.pods.values():
                probed = report.last_probe_time if (report := reports.get(pod.node)) else None
                if pod.signal and probed and pod.signal > probed - CLOCK_SKEW:
                    self._read_soon(pod)
        if own.stale or moved:
            own.stale, own.outages = (
                False,
                self._outages(check, (name for name, node in nodes.items() if node.ready_since)),
            )
        return Watchers(dict(own.sightings), own.outages)

    def _outages(self, check: str, nodes: Iterable[str]) -> dict[str, Outage]:
        own, now, outages = self._checks[check], datetime.now(UTC), {}
        absent = own.refused[1] if own.refused else f"the DaemonSet {daemon_set_name(check)} has no pod here"
        for node in nodes:
            if why := (pod.problem or own.unreadable.get(node)) if (pod := own.pods.get(node)) else absent:
                outages[node] = Outage(old.since if (old := own.outages.get(node)) else now, why)
        return outages

    def judged(self, check: str, sightings: Mapping[str, Sighting]) -> None:
        waiting = self._checks[check].sightings
        for node, sighting in sightings.items():
            if waiting.get(node) is sighting:
                del waiting[node]

    def _pod_changed(self, old: _Pod | None, new: _Pod | None) -> None:
        pod = new or old
        assert pod
        own = self._checks[pod.check]
        if new:
            own.pods[pod.node] = pod
            if own.caught_up and pod.signal:
                self._read_soon(pod)
        elif own.pods.get(pod.node) is old:
            del own.pods[pod.node]
            self._stop_reading(pod)
            own.last_read.pop(pod.node, None)
            own.unreadable.pop(pod.node, None)
        own.stale = True
        self._changed(pod.check)

    def _stop_reading(self, pod: _Pod) -> None:
        if task := self._reads.get((pod.check, pod.node)):
            task.cancel()

    def _read_soon(self, pod: _Pod) -> None:
        self._stop_reading(pod)
        key = pod.check, pod.node
        task = self._reads[key] = asyncio.create_task(self._read(pod))
        task.add_done_callback(lambda _: self._reads.pop(key) if self._reads.get(key) is task else None)

    async def _last_facts(self, pod: _Pod) -> WatchFacts | str:
        """The last facts in the pod's log, or why there are none."""
        most = TAIL_RECORDS * MAX_FACTS_BYTES
        try:
            async with self._read_slots, asyncio.timeout(READ_SECONDS):
                log = await self._client.log(pod.name, self._namespace, most, CONTAINER, tail=TAIL_RECORDS)
            return WatchFacts.model_validate_json(log.rstrip().rpartition("\n")[2])
        except (ApiError, TimeoutError) as error:
            return f"the log of its pod {pod.name} cannot be read: {str(error) or 'it timed out'}"
        except ValidationError:
            return f"its pod {pod.name} printed no facts"

    async def _read(self, pod: _Pod) -> None:
        """Reads the log until that works. The watcher signals a change only once."""
        own, wait = self._checks[pod.check], FIRST_RETRY_SECONDS
        while isinstance(facts := await self._last_facts(pod), str):
            if pod.node not in own.unreadable:
                own.unreadable[pod.node], own.stale = one_line(facts, 300), True
                self._changed(pod.check)
            await asyncio.sleep(wait)
            wait = min(2 * wait, LONGEST_RETRY_SECONDS)
        own.unreadable.pop(pod.node, None)
        if own.caught_up and own.last_read.get(pod.node) != hash(packed := pack(facts)):
            own.last_read[pod.node] = hash(packed)
            own.sightings[pod.node] = Sighting(packed, datetime.now(UTC), facts.changed is not None)
        own.stale = True
        self._changed(pod.check)
