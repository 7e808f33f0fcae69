"""A night on call, after one run: `status`, `explain`, the test by hand, and `report`."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from e2e.api import TEST_PODS
from e2e.sim_cluster import PATIENCE, fault, gpu
from tests.diagnose.outputs import diagnose
from trainready.cli import app

SLOW_LINK, SLOW_NIC = gpu(0), gpu(2)
ROOT = Path(__file__).parents[1]


def command(sim, *arguments):
    """Run the CLI with the cluster named before the command, as kubectl's users do."""
    return CliRunner().invoke(app, [f"--kubeconfig={sim.directory / 'kubeconfig'}", *map(str, arguments)])


def watch_a_run(sim):
    sim.create("h100", suspend=True, minHealthy=2, remediation={"maxTainted": 2})
    environment = {"KUBECONFIG": str(sim.directory / "kubeconfig")}
    watch = sim.spawn("watch", "-m", "trainready", "status", "--watch", **environment)
    sim.wait("the first state", lambda: "h100: No answer yet" in sim.log("watch"))
    sim.request("h100")
    assert watch.wait(PATIENCE) == 1
    shown = sim.log("watch")
    assert "h100: NCCL tests, round" in shown and "h100: Ready. 3 of 5" in shown and "\x1b" not in shown


def read_the_findings(sim):
    status = command(sim, "status")
    assert status.exit_code == 1 and "X.X..  3/5" in status.stdout and "2 tainted" in status.stdout
    (fleet,) = json.loads(command(sim, "status", "h100", "-o", "json").stdout)["checks"]
    causes = {cause["reason"]: cause["nodes"] for cause in fleet["findings"]}
    assert causes == {"LinkSpeedLow": [SLOW_LINK], "BusBandwidthLow": [SLOW_NIC]}

    explained = command(sim, "explain", SLOW_NIC)
    assert explained.exit_code == 1
    assert re.search(r"^  5 +5 +mlx5_9 .* BusBandwidthLow$", explained.stdout, re.MULTILINE)
    for expected in ("The fault follows this node", "via NET/IB", "| kubectl create -f -"):
        assert expected in explained.stdout
    assert "kind: MPIJob" not in explained.stdout
    healthy = command(sim, "explain", gpu(1), "-o", "json")
    assert healthy.exit_code == 0
    assert {layer["outcome"] for layer in json.loads(healthy.stdout)["ladder"]} == {"Passed"}


def repeat_by_hand(sim, node):
    """The log of the test, through the commands that `explain` gives."""
    manifest = command(sim, "explain", node, "--manifest")
    repeat = json.loads(command(sim, "explain", node, "-o", "json").stdout)["repeat"]
    created = sim.kubectl("create", "-f", "-", stdin=manifest.stdout)
    assert (manifest.exit_code, created.returncode) == (0, 0), created.stderr
    try:
        sim.wait(
            "the test", lambda: any(p["status"]["phase"] == "Succeeded" for p in sim.api.items(TEST_PODS))
        )
        return sim.kubectl(*shlex.split(repeat["logs"][0])[1:]).stdout
    finally:
        assert sim.kubectl(*shlex.split(repeat["delete"])[1:]).returncode == 0
        sim.wait("its pods to go", lambda: not sim.leftovers())


def write_the_report(sim, directory):
    written = command(sim, "report", "h100", "-o", directory / "h100.html")
    assert written.exit_code == 1 and f'id="node-{SLOW_NIC}"' in (directory / "h100.html").read_text()
    assert command(sim, "report", "h100").stdout.startswith("<!doctype html>")
    cases = json.loads(command(sim, "report", "h100", "-o", "json").stdout)["cases"]
    assert [case["node"]["name"] for case in cases] == [SLOW_LINK, SLOW_NIC]


def make_mistakes(sim, directory):
    for arguments, cause in (
        (("status", "absent"), "no TrainingHealthCheck 'absent'"),
        (("explain", "absent"), "no node 'absent'"),
        (("release", "node/absent"), "no node 'absent'"),
        (("release", SLOW_LINK, "absent"), "no node 'absent'"),
        (("release", SLOW_LINK, "--block=absent"), "no block 'absent'"),
        (("release", ""), "no node ''"),
        (("report", "h100", "-o", directory / "absent/h100.html"), "No such file or directory"),
        (("--context=absent", "status"), "absent"),
        (("status", "--kubeconfig", directory / "absent"), "cannot use"),
    ):
        result = command(sim, *arguments)
        assert (result.exit_code, result.stdout) == (2, "") and cause in result.stderr, arguments


def complete(sim, *words):
    """As a shell asks kubectl, which asks the plugin's helper, which asks as bash would."""
    path = os.pathsep.join((str(ROOT / "examples/kubectl"), str(Path(sys.executable).parent), os.defpath))
    environment = {"KUBECONFIG": str(sim.directory / "kubeconfig"), "PATH": path}
    arguments = [sim.directory / "bin/kubectl", "__complete", "trainready", *words]
    return subprocess.check_output(arguments, env=os.environ | environment, text=True).split()[:-1]


@pytest.mark.exhaustive
def test_from_the_page_to_the_cable(sim, tmp_path):
    faults = [fault("link-speed", 0, rail=2, gbps=100), fault("nic-slow", 2, rail=5, factor=0.5)]
    sim.set_fleet(nodes=5, faults=faults)
    watch_a_run(sim)
    read_the_findings(sim)
    write_the_report(sim, tmp_path)
    make_mistakes(sim, tmp_path)
    assert complete(sim, "explain", "gpu-") == [gpu(number) for number in range(5)]

    assert set(sim.taints()) == {SLOW_LINK, SLOW_NIC}
    trials = sim.reports("h100")[SLOW_NIC]["trials"]
    assert sim.kubectl("cordon", SLOW_NIC).returncode == 0
    log = repeat_by_hand(sim, SLOW_NIC)
    found = diagnose(log).cause.finding
    assert (found.reason, found.node, found.rail, found.device) == ("BusBandwidthLow", SLOW_NIC, 5, "mlx5_9")
    assert sim.reports("h100")[SLOW_NIC]["trials"] == trials
    facts = json.loads(repeat_by_hand(sim, SLOW_LINK).splitlines()[-1])
    assert next(nic["gbps"] for nic in facts["nics"] if nic["name"] == "mlx5_4") == 100
