"""Discovery against lldpd, over veth pairs in a network namespace that the test makes."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

BOOT = Path("/proc/sys/kernel/random/boot_id")
RAILS = 4


class Namespace:
    """A node whose interfaces rail0 and up are cabled to swp0 and up."""

    def __init__(self, directory, stack):
        self.directory, self._stack = directory, stack
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = self._start("unshare", "--net", "sh", "-c", "echo made; exec cat", **pipes)
        if not holder.stdout.readline():
            required = os.environ.get("TRAINREADY_REQUIRE_PACKAGES") == "1"
            (pytest.fail if required else pytest.skip)("needs the right to make a network namespace")
        self._enter = ("nsenter", f"--net=/proc/{holder.pid}/ns/net")
        for rail in range(RAILS):
            self.run("ip", "link", "add", "name", f"rail{rail}", "up", "type", "veth", "peer", f"swp{rail}")
            self.run("ip", "link", "set", f"swp{rail}", "up")
            self.describe(rail, "4: ACTIVE")

    def _start(self, *command, **options):
        process = self._stack.enter_context(subprocess.Popen(command, **options))
        self._stack.callback(process.terminate)
        return process

    def run(self, *command):
        return subprocess.check_output([*self._enter, *command], text=True, timeout=90)

    def describe(self, rail, state):
        """Writes what sysfs would have for an RDMA device on the interface."""
        files = {"parent": f"rail{rail}", "ports/1/link_layer": "Ethernet", "ports/1/state": state}
        for name, text in files.items():
            path = self.directory / f"sys/class/infiniband/rxe{rail}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def lldpd(self, name, ports, *settings, kind="bridge"):
        config = self.directory / f"{name}.conf"
        common = (f"system hostname {name}", f"system capabilities enabled {kind}", "lldp tx-interval 1")
        config.write_text("".join(f"configure {line}\n" for line in (*common, *settings)))
        # lldpd reads its settings as a user of its own, who may not enter the test's directory.
        options = ("-d", "-I", ports, "-C", ports, "-u", f"{name}.socket", "-O", config.name)
        self.directory.chmod(0o755)
        return self._start(*self._enter, "lldpd", *options, cwd=self.directory, stderr=subprocess.DEVNULL)

    def probe(self, window="0s", **asked):
        """What the real probe heard on each NIC. Unless it is told of this boot, it waits for every port."""
        arguments = ("--root", self.directory, "--window", window, "--discover", json.dumps(asked))
        facts = json.loads(self.run(sys.executable, "-m", "trainready", "probe", *arguments))
        return {cable["nic"]: cable.get("neighbor", "silent") for cable in facts["cables"]}


@pytest.fixture
def node(needs_program, tmp_path):
    for program, package in (("lldpd", "lldpd"), ("ip", "iproute2"), ("nsenter", "util-linux")):
        needs_program(program, package)
    with ExitStack() as stack:
        yield Namespace(tmp_path, stack)


def ends(heard):
    return {nic: (end["name"], end["port"]) for nic, end in heard.items()}


def test_the_probe_hears_each_ports_switch_and_skips_an_unlinked_port(node):
    node.lldpd("leaf-a", "swp0,swp1", "lldp portidsubtype ifname")
    node.lldpd("leaf-b", "swp2", "lldp portidsubtype macaddress")
    node.run("ip", "link", "set", "swp3", "down")
    node.describe(3, "1: DOWN")

    heard = node.probe()

    assert ends(heard) == {"rxe0": ("leaf-a", "swp0"), "rxe1": ("leaf-a", "swp1"), "rxe2": ("leaf-b", "swp2")}
    assert heard["rxe0"]["id"] == heard["rxe1"]["id"] != heard["rxe2"]["id"]
    assert heard["rxe2"]["id"] in node.run("ip", "link", "show", "swp2")


@pytest.mark.exhaustive
def test_swapped_cables_are_heard_once_their_links_have_changed(node):
    first = node.lldpd("leaf-a", "swp0,swp2"), node.lldpd("leaf-b", "swp1,swp3")
    assert ends(node.probe())["rxe0"] == ("leaf-a", "swp0")
    for switch in first:
        switch.terminate()
        switch.wait()
    node.lldpd("leaf-a", "swp1,swp2"), node.lldpd("leaf-b", "swp0,swp3")
    for rail in (0, 1):
        (node.directory / f"sys/class/net/rail{rail}").mkdir(parents=True)
        (node.directory / f"sys/class/net/rail{rail}/carrier_changes").write_text("2")

    known = {f"rxe{rail}/": 0 for rail in range(RAILS)}
    heard = node.probe(bootId=BOOT.read_text().strip(), changes=known, patient=True)

    assert ends(heard) == {"rxe0": ("leaf-b", "swp0"), "rxe1": ("leaf-a", "swp1")}


@pytest.mark.exhaustive
def test_only_a_whole_interval_makes_a_switch_silent_and_no_host_passes_for_one(node):
    node.lldpd("leaf-a", "swp0")
    node.lldpd("another-host", "swp1", kind="station")
    node.lldpd("this-host", "rail2")

    assert "silent" not in node.probe("1s", bootId=BOOT.read_text().strip()).values()
    heard = node.probe()
    assert heard.pop("rxe0")["name"] == "leaf-a"
    assert heard == dict.fromkeys(("rxe1", "rxe2", "rxe3"), "silent")
