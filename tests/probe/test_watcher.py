"""The watcher, on simulated hardware in virtual time and as a real process on real files."""

import os
import socket
import subprocess
import sys
from random import Random

import pytest

from tests.probe.on_disk import WATCHER, running_watcher, write_sysfs
from tests.sim.containers import start, world
from trainready.api.spec import CheckSpec
from trainready.checks.task import OperatorSettings
from trainready.checks.watcher_pods import daemon_set
from trainready.facts.watch import FLAP, WatchFacts
from trainready.probe.watch.history import LinkHistory
from trainready.probe.watch.watcher import jittered
from trainready.sim.cluster.watcher import start_watcher
from trainready.sim.hardware.profiles import PROFILES
from trainready.sim.hardware.view.machine import SimulatedMachine

DOWN = {"kind": "link-down", "rail": 0}


def pod_of(uid="uid"):
    return daemon_set(OperatorSettings(), "check", uid, CheckSpec())["spec"]["template"]["spec"]


class Node:
    def __init__(self, profile="h100-ib"):
        self.profile, self.world, self.now = profile, world(profile=profile), 1e9
        container = start(self.world, {"metadata": {"name": "watcher"}, "spec": pod_of()})
        self.host, self.watcher = container.host, start_watcher(container, Random(0))
        self.first = self.watcher.look(self.now)

    def look(self, *faults, after=1):
        self.now += after
        self.world.apply(world(*faults, profile=self.profile).fleet)
        return self.watcher.look(self.now)


@pytest.mark.parametrize("profile", [name for name, profile in PROFILES.items() if profile.rails])
def test_it_is_silent_until_a_link_goes_down_and_never_calls_the_driver(profile, monkeypatch):
    for call in ("nvml", "grpc"):
        monkeypatch.setattr(SimulatedMachine, call, lambda *_, call=call: pytest.fail(f"it used {call}"))
    node = Node(profile)
    assert node.first.changed is None and node.first.host.gpus
    assert [node.look(after=after) for after in (1, 1, 60)] == [None] * 3
    facts = node.look(DOWN)
    assert facts.changed == node.now
    assert sum(map(bool, (nic.up for nic in facts.host.nics))) < sum(nic.up for nic in node.first.host.nics)


@pytest.mark.parametrize("profile", ["b300-roce", "h800-bond"])
def test_it_sees_one_plane_or_bond_member_go(profile):
    node = Node(profile)
    node.look()
    assert node.look(DOWN | {"plane": 1})


def test_a_flapping_link_is_no_flood_and_delays_no_other_news():
    node = Node()
    reports = [node.look(*[DOWN] * (minute % 2), after=20) for minute in range(1, 180)]
    assert 4 <= sum(map(bool, reports)) <= 30
    assert node.look({"kind": "xid", "code": 48}).host.xids[0].code == 48


def test_a_change_that_was_held_back_is_reported_in_the_end():
    node = Node()
    for second in range(1, 10):
        node.look(*[DOWN] * (second % 2))
    assert node.watcher.holds_back
    assert node.look(DOWN, after=60).host.nics != node.first.host.nics


def test_a_link_that_was_reported_down_is_reported_up_at_once():
    node, outages = Node(), 0
    for _ in range(12):
        down, up = node.look(DOWN, after=100), node.look()
        outages += bool(down)
        assert up or not down
    assert 4 < outages < 12


def test_facts_carry_the_uptime_at_which_they_were_printed():
    node = Node()
    node.look()
    node.host.skip(3600)
    facts = node.look({"kind": "link-flaps", "rail": 0}, after=3600)
    assert facts.rises and facts.host.uptime_seconds >= node.first.host.uptime_seconds + 3600


def test_errors_from_an_outage_and_from_the_training_after_it_are_left_out():
    node = Node()
    nic = node.first.host.nics[0]
    link = LinkHistory(nic.key)
    link.see(nic.replace(counters={"port_xmit_discards": 0, "symbol_error": 0}), 0)
    link.see(nic.replace(state="DOWN", counters={"port_xmit_discards": 0, "symbol_error": 0}), 10)
    link.add({"port_xmit_discards": 9000, "symbol_error": 0}, 200)
    link.see(nic.replace(counters={"port_xmit_discards": 9000, "symbol_error": 900}), 400)
    assert link.rises(400) == []


def test_a_cable_that_carries_four_planes_flaps_once():
    nic = max(Node("b300-roce").first.host.nics, key=lambda nic: nic.links_up)
    link = LinkHistory(nic.key)
    for time, count in enumerate((0, 4)):
        link.see(nic.replace(counters={"link_down_events_phy": count}), time)
    assert [rise.amount for rise in link.rises(2)] == [1]


def test_errors_are_reported_once_they_have_used_up_an_hours_allowance():
    node, errors = Node(), {"kind": "link-errors", "rail": 0}
    node.look(errors)
    node.host.skip(10)
    assert node.look(errors, after=40) is None
    node.host.skip(20)
    assert [(rise.counter, rise.amount) for rise in node.look(errors, after=40).rises] == [
        ("symbol_error", 150)
    ]


def history(*readings, every=60):
    link = LinkHistory("nic")
    for number, counters in enumerate(readings):
        link.add(counters, number * every)
    return [(rise.counter, rise.amount) for rise in link.rises(len(readings) * every)]


def test_errors_at_the_rate_of_a_sound_link_never_add_up():
    assert history(*({"symbol_error": 2 * minute} for minute in range(1000))) == []


def test_the_errors_of_a_flap_and_a_counters_reset_are_left_out():
    before, after = {"link_downed": 7, "symbol_error": 5}, {"link_downed": 8, "symbol_error": 60_000}
    assert history(before, after, dict.fromkeys(before, 0)) == [(FLAP, 1)]


def test_timers_differ_between_nodes():
    assert len({round(jittered(30, Random(node))) for node in range(64)}) > 8


def test_two_checks_on_one_node_listen_apart_and_on_loopback():
    hosts = {pod_of(uid)["containers"][0]["readinessProbe"]["httpGet"]["host"] for uid in "ab"}
    assert len(hosts) == 2 and all(host.startswith("127.") for host in hosts)


def test_it_loads_nothing_heavy():
    program = "import sys, trainready.probe.watch.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"typer", "grpc", "pynvml", "kubernetes", "trainready.rules"} & set(loaded.split())


@pytest.mark.skipif(not os.access("/dev/kmsg", os.R_OK) or os.geteuid(), reason="needs to read /dev/kmsg")
def test_the_process_prints_a_change_signals_it_and_ends_on_sigterm(tmp_path):
    write_sysfs(tmp_path)
    with running_watcher(tmp_path) as watcher:
        first = WatchFacts.model_validate_json(watcher.process.stdout.readline())
        assert (len(first.host.gpus), watcher.readiness()) == (8, 200)

        (tmp_path / "sys/class/infiniband/mlx5_0/ports/1/state").write_text("1: DOWN\n")
        second = WatchFacts.model_validate_json(watcher.process.stdout.readline())
        assert second.changed and not next(nic for nic in second.host.nics if nic.name == "mlx5_0").up
        assert watcher.readiness() == 503
        while watcher.readiness() != 200:
            assert watcher.process.poll() is None
    assert watcher.process.returncode == 0


def test_a_port_that_is_taken_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        ended = subprocess.run([WATCHER, "--port", port], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert port in ended.stderr and "in use" in ended.stderr
