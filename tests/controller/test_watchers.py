"""Reading the watchers' logs, as a kubelet serves them."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.probe.test_watcher import DOWN, Node
from trainready.api import names
from trainready.controller import watchers
from trainready.facts.packed import unpack
from trainready.facts.watch import WatchFacts
from trainready.kube import ApiError

READY = {"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
POD = {
    "metadata": {
        "name": "watcher",
        "namespace": "ns",
        "resourceVersion": "1",
        "labels": {names.WATCHER_LABEL: "check"},
    },
    "spec": {"nodeName": "node"},
    "status": {"conditions": [READY], "containerStatuses": [{"state": {"running": {}}}]},
}
NODES = {"node": SimpleNamespace(ready_since=True)}


class Kubelet:
    """Keeps a log in records of at most `size` characters, and fails its first `failures` requests."""

    def __init__(self, printed, size, failures=0):
        lines = [f"{facts.model_dump_json(exclude_defaults=True)}\n" for facts in printed]
        self.records = [line[at : at + size] for line in lines for at in range(0, len(line), size)]
        self.failures = failures

    async def log(self, name, namespace, limit_bytes, container, tail):
        self.failures -= 1
        if self.failures >= 0:
            raise ApiError(500, "No agent available")
        return "".join(self.records[-tail:])[:limit_bytes]


async def seen_through(kubelet):
    """The check's watchers after each piece of news, until facts have been read."""
    news, seen = asyncio.Event(), []
    cache = watchers.WatcherCache(kubelet, "ns", lambda _: news.set())
    cache.of("check", NODES, {}, moved=True)
    cache.pods.absorb(POD)
    async with asyncio.timeout(30):
        while not (seen and seen[-1].sightings):
            await news.wait()
            news.clear()
            seen.append(cache.of("check", NODES, {}, moved=False))
    return seen


@pytest.fixture(scope="module")
def printed():
    node = Node("h100-roce")
    return [*[node.first] * 40, node.look(DOWN)]


@pytest.mark.parametrize("size", [8 << 10, 16 << 10, 1 << 20], ids=["CRI-O", "containerd", "whole lines"])
def test_facts_that_the_runtime_cut_into_records_are_read_whole(printed, size):
    assert len(printed[-1].model_dump_json(exclude_defaults=True)) > 16 << 10
    last = asyncio.run(seen_through(Kubelet(printed, size)))[-1]
    assert unpack(WatchFacts, last.sightings["node"].packed) == printed[-1]


def test_a_log_that_was_out_of_reach_is_read_without_another_signal(printed, monkeypatch):
    monkeypatch.setattr(watchers, "FIRST_RETRY_SECONDS", 0)
    seen = asyncio.run(seen_through(Kubelet(printed, 8 << 10, failures=20)))
    assert "No agent available" in seen[-2].outages["node"].why
    assert not seen[-1].outages
