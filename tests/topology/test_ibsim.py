"""Discovery on an InfiniBand fabric that nobody here wrote: Debian's ibsim, managed by opensm.

Each process that is linked to ibsim gets one adapter, ibsim0. Its sockets are local, under a name of its own.
"""

import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.reconcile import pod_output
from tests.reconcile.fake_cluster import gpu
from tests.topology.fleets import blocks, cluster, findings, probed
from trainready.probe import fabric as real_fabric
from trainready.sim.hardware.profiles import PROFILES
from trainready.sim.hardware.view.machine import SimulatedMachine
from trainready.topology.leaves import leaves_of

NICS = [nic.name for nic in PROFILES["h100-ib"].rails]
BOOT = Path("/proc/sys/kernel/random/boot_id")
# ibsim writes a sysfs of its own as the process first looks, and leaves out the link layer.
PROBE = """
import os, pathlib, sys
from trainready.probe.entry import run
from trainready.probe.local import LocalMachine
os.listdir("/sys/class/infiniband")
root = f"sys-{os.getpid()}"
pathlib.Path(root, "sys/class/infiniband/ibsim0/ports/1/link_layer").write_text("InfiniBand")
print(run(["--root", root, "--window", "0s", *sys.argv[1:]], LocalMachine()))
"""
QUERY = """
import runpy, sys
method = getattr(runpy.run_path(sys.argv[1])["LocalFabric"](), sys.argv[2])
print(method("ibsim0", *map(int, sys.argv[3:])).hex())
"""


def net_file(leaves):
    """A spine over these leaves. Each is a list of the adapters on its ports, from port 1."""
    records = [['Switch 36 "spine"', *(f'[{n}] "{leaf}"[36]' for n, leaf in enumerate(leaves, 1))]]
    for number, (leaf, adapters) in enumerate(leaves.items(), 1):
        down = [f'[{port}] "{adapter}"[1]' for port, adapter in enumerate(adapters, 1)]
        records.append([f'Switch 36 "{leaf}"', *down, f'[36] "spine"[{number}]'])
        records += [[f'Hca 1 "{one}"', f'[1] "{leaf}"[{port}]'] for port, one in enumerate(adapters, 1)]
    return "\n\n".join(map("\n".join, records)) + "\n"


class Ibsim:
    def __init__(self, directory, leaves):
        self.directory, self.adapters = directory, {one for ports in leaves.values() for one in ports}
        folders = dict.fromkeys(("OSM_CACHE_DIR", "OSM_TMP_DIR"), str(directory))
        self.env = os.environ | folders | {"IBSIM_SOCKNAME": uuid.uuid4().hex}
        (directory / "net").write_text(net_file(leaves))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(
            ["ibsim", "-s", "net"], cwd=directory, env=self.env, text=True, **pipes
        )

    def console(self, *commands):
        """Returns once ibsim has carried them out."""
        print(*commands, "Verbose", sep="\n", file=self.process.stdin, flush=True)
        assert any("verbose level" in line for line in self.process.stdout)

    def run(self, adapter, *command):
        env = self.env | {"SIM_HOST": adapter}
        options = {"capture_output": True, "text": True, "timeout": 60}
        return subprocess.run(["ibsim-run", *command], cwd=self.directory, env=env, check=False, **options)

    def sweep(self):
        done = self.run("spine", "opensm", "--once", "--log_file", str(self.directory / "opensm.log"))
        assert done.returncode == 0, done.stdout + done.stderr

    def probe(self, adapter, **asked):
        """The cables that the real probe prints."""
        known = json.dumps({"bootId": BOOT.read_text().strip()} | asked)
        done = self.run(adapter, sys.executable, "-c", PROBE, "--discover", known)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["cables"]


@pytest.fixture
def ibsim(needs_program, tmp_path):
    for program, package in (
        ("ibsim", "ibsim-utils"),
        ("opensm", "opensm"),
        ("smpquery", "infiniband-diags"),
    ):
        needs_program(program, package)
    started = []

    def start(leaves):
        started.append(sim := Ibsim(tmp_path, leaves))
        sim.console()
        return sim

    yield start
    for sim in started:
        sim.process.kill()
        sim.process.communicate()


def test_the_probe_names_the_switch_as_smpquery_does_and_reads_its_side_of_a_bad_link(ibsim):
    sim = ibsim({"MF0;leaf-7:MQM9700/U1": ["other", "gpu"]})
    sim.sweep()
    counts = ("SymbolErrorCounter=300", "LinkDownedCounter=2", "PortRcvErrors=17", "PortXmitDiscards=5")
    sim.console(*(f'PerformanceSet "MF0;leaf-7:MQM9700/U1"[2] PortCounters.{count}' for count in counts))

    (cable,) = sim.probe("gpu", bad=["ibsim0"])

    guid = re.search(
        r"^Guid:\.+(\w+)", sim.run("gpu", "smpquery", "-D", "nodeinfo", "0,1").stdout, re.MULTILINE
    )[1]
    assert cable["neighbor"] == {"id": guid, "name": "leaf-7", "port": "2"}
    errors = {"symbol_error": 300, "link_downed": 2, "port_rcv_errors": 17, "port_xmit_discards": 5}
    # Unless told otherwise, ibsim's ports have only the lowest of their three speeds enabled.
    assert cable["side"] == {"errors": errors, "limited": "speed"}


@pytest.mark.exhaustive
def test_a_port_answers_before_any_subnet_manager_has_run(ibsim):
    (cable,) = ibsim({"leaf": ["gpu"]}).probe("gpu")
    assert cable["neighbor"]["name"] == "leaf" and "side" not in cable


@pytest.mark.exhaustive
def test_an_unlinked_port_is_not_asked_and_a_moved_cable_names_its_new_switch(ibsim):
    sim = ibsim({"leaf-0": ["gpu"], "leaf-1": []})
    sim.sweep()
    sim.console('Unlink "gpu"[1]')
    assert sim.probe("gpu") == []

    sim.console('Link "gpu"[1] "leaf-1"[9]')
    (cable,) = sim.probe("gpu")
    assert (cable["neighbor"]["name"], cable["neighbor"]["port"]) == ("leaf-1", "9")
    assert sim.probe("gpu", changes={"ibsim0/": cable["changes"]}) == []


@pytest.mark.exhaustive
def test_a_switch_that_does_not_answer_is_asked_no_more_in_that_boot(ibsim):
    sim = ibsim({"leaf": ["gpu"]})
    sim.sweep()
    sim.console('Error "leaf"[1] 100')
    assert sim.probe("gpu", bad=["ibsim0"]) == [{"nic": "ibsim0", "changes": 0, "silent": True}]

    sim.console('Error "leaf"[1] 0')
    assert sim.probe("gpu", silent=["ibsim0/"], bad=["ibsim0"]) == []
    (cable,) = sim.probe("gpu", silent=["ibsim0/"], bootId="an earlier boot")
    assert cable["neighbor"]["name"] == "leaf"


class ThroughIbsim:
    """A simulated node's fabric. Each query is the real one, made on ibsim's adapter for that NIC."""

    def __init__(self, sim, node):
        self._sim, self._node = sim, node

    def _query(self, method, device, *numbers):
        adapter = f"{self._node} {device}"
        command = (sys.executable, "-IS", "-c", QUERY, real_fabric.__file__, method, *map(str, numbers))
        if adapter not in self._sim.adapters or (done := self._sim.run(adapter, *command)).returncode:
            raise OSError(adapter)
        return bytes.fromhex(done.stdout)

    def attribute(self, *arguments):
        return self._query("attribute", *arguments)

    def port_counters(self, *arguments):
        return self._query("port_counters", *arguments)

    def listen(self, interfaces, seconds, hear):
        pass


@pytest.mark.exhaustive
def test_the_operator_finds_the_blocks_and_the_swapped_cables_of_an_ibsim_fabric(ibsim, monkeypatch, request):
    leaves = {
        f"{row}{rail}": [f"{gpu(first + n)} {nic}" for n in range(3)]
        for row, first in (("east", 0), ("west", 3))
        for rail, nic in enumerate(NICS)
    }
    leaves["east2"][1], leaves["east3"][1] = leaves["east3"][1], leaves["east2"][1]
    leaves["east5"][0], leaves["west5"][2] = leaves["west5"][2], leaves["east5"][0]
    sim = ibsim(leaves)
    sim.sweep()
    sim.console('Error "west0"[2] 100')
    monkeypatch.setattr(SimulatedMachine, "fabric", lambda machine: ThroughIbsim(sim, machine._host.name))
    pod_output._probe.cache_clear()
    request.addfinalizer(pod_output._probe.cache_clear)

    # To the simulator, all six nodes are in one block.
    fake = cluster(nodes=6, per_block=6).wait(seconds=0)

    assert blocks(fake) == ["block-east0"] * 3 + ["block-west0"] * 3
    wrong = {(n, f.rail, f.switch, f.port) for n in range(6) for f in findings(fake, n, "Miscabled")}
    assert wrong == {(1, 2, "east3", "2"), (1, 3, "east2", "2"), (0, 5, "west5", "3"), (5, 5, "east5", "1")}
    assert len(leaves_of(fake.reports[gpu(4)])) == 7

    sim.console(f'Unlink "{gpu(2)} {NICS[6]}"[1]')
    fake.set_faults({"kind": "link-down", "node": gpu(2), "rail": 6})
    assert not any(cable.get("neighbor") for cables in probed(fake).values() for cable in cables)
    (down,) = findings(fake, 2, "LinkDown")
    assert down.message.endswith("The cable last went to port 3 of east6.")
