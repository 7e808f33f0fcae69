"""A reader follows the manual on one simulated cluster, from the simulator's start to the uninstall."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen, TimeoutExpired

import pytest
import yaml

from e2e.api import CHECKS, Api
from e2e.jobs import CRDS, schemaless_crd
from e2e.sim_cluster import PATIENCE, fault, gpu
from e2e.tools import helm, run, succeeded
from tests.docs import manual
from tests.init.jobs import KINDS


class Reader:
    """Types the manual's lines as they are written, in a copy of the checkout."""

    def __init__(self, sim):
        self.sim = sim
        self.unread = [line for line in manual.shell_lines() if manual.needs_a_cluster(line)]

    def follow(self, page, *, until=None):
        """Run the page's remaining lines, or those before the first that has the text `until`."""
        for line in [line for line in self.unread if line.place.startswith(page)]:
            if until and until in line.value + line.output:
                return
            self.unread.remove(line)
            self._type(line)
        assert until is None, f"{page} no longer has {until!r}"

    def _type(self, line):
        if line.value.endswith("&"):
            self._start(line)
        elif line.value.startswith("helm "):
            succeeded(helm(*shlex.split(line.value)[1:]))
        elif line.value.startswith("export "):
            assert self._shell(f"{line.value}; echo $KUBECONFIG") == (0, os.environ["KUBECONFIG"] + "\n")
        elif line.output:
            # What a command prints can lag behind what the last one changed.
            self.sim.wait(f"the output of {line}", lambda: self._prints_its_output(line), seconds=60)
        else:
            status, said = self._shell(line.value)
            # A trainready command that reports a failing node exits with 1.
            assert status <= line.value.startswith("trainready"), f"{line}: {said}"
            assert not re.search(r"^(Traceback|[Ee]rror)", said, re.MULTILINE), f"{line}: {said}"

    def _start(self, line):
        (arguments,) = manual.invocations(line.value)
        arguments = [Path(word).resolve() if word.endswith(".yaml") else word for word in arguments]
        name, variables = arguments[0], dict(re.findall(r"^(\w+)=(\S+)", line.value))
        setattr(self.sim, name, self.sim.spawn(name, "-m", "trainready", *arguments, **variables))
        self.sim.wait(name, lambda: manual.is_quoted_from(line.output, self.sim.log(name)), seconds=900)

    def _prints_its_output(self, line):
        _, said = self._shell(line.value)
        print(f"$ {line.value}\n{said}")
        return manual.is_quoted_from(line.output, said)

    def _shell(self, script):
        shell = ["timeout", str(PATIENCE), "sh", "-c", script]
        with Popen(shell, stdout=PIPE, stderr=STDOUT, text=True) as command:
            while True:
                try:
                    said, _ = command.communicate(timeout=1)
                    return command.returncode, said
                except TimeoutExpired:
                    # A simulated run can end before the command has started to follow it.
                    if "--watch" in script:
                        self.sim.run_again("h100")


@pytest.fixture
def reader(own_sim, tmp_path, monkeypatch):
    for folder in ("charts", "crds", "examples", "manifests"):
        shutil.copytree(manual.ROOT / folder, tmp_path / folder, symlinks=True)
    shutil.copy(manual.ROOT / "healthcheck.yaml", tmp_path)
    (tmp_path / "job.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {generateName: job-}}")
    (fleet,) = (shown for shown in manual.fleets() if shown.place.startswith("docs/simulator.md"))
    own_sim.fleet_file.write_text(yaml.safe_dump(fleet.value))
    own_sim.fleet = fleet.value
    path = os.pathsep.join((str(tmp_path / "sim/bin"), str(Path(sys.executable).parent), os.defpath))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "sim/kubeconfig"))
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "120")
    return Reader(own_sim)


def add_what_other_tools_install(sim):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        sim.api.create(CRDS, schemaless_crd("monitoring.coreos.com/v1", kind))
        sim.wait("the CRD", lambda kind=kind: sim.api.get(f"/apis/monitoring.coreos.com/v1/{kind.lower()}s"))
    sim.api.create("/api/v1/namespaces", {"metadata": {"name": "argocd"}})
    sim.api.create("/api/v1/namespaces/argocd/configmaps", {"metadata": {"name": "argocd-cm"}})
    (job,) = KINDS["MPIJob"]
    spec = job["spec"] | {"runPolicy": {"suspend": True}}
    job = {
        "apiVersion": "kubeflow.org/v2beta1",
        "kind": "MPIJob",
        "metadata": {"name": "llama"},
        "spec": spec,
    }
    sim.api.create("/apis/kubeflow.org/v2beta1/namespaces/default/mpijobs", job)


def be_on_call(reader):
    """The page's story, with the faults and the repair that it tells of."""
    sim, page = reader.sim, "docs/on-call.md"
    slow_link, slow_nic = sim.fleet["faults"]
    dead_link = fault("link-down", 14)
    assert sim.answer("h100")["status"] == "True"
    reader.follow(page, until="TaintBudgetExceeded")

    sim.change_fleet(faults=[slow_link, slow_nic, dead_link])
    sim.run_again("h100", [gpu(14)])
    reader.follow(page, until="trainready explain")
    sim.wait("the cordon to open the gate", lambda: sim.condition("Ready", "h100")["status"] == "True")

    reader.follow(page, until="kubectl cordon")
    sim.change_fleet(faults=[slow_link, dead_link])
    reader.follow(page, until="trainready release")
    assert gpu(10) not in sim.taints() and gpu(3) in sim.taints()
    reader.follow(page)
    assert gpu(3) not in sim.taints()
    assert Path("h100.html").exists() and "by-hand" in Path("repeat.yaml").read_text()
    succeeded(run("kubectl", "delete", "--cascade=foreground", "-f", "repeat.yaml"))


@pytest.mark.exhaustive
def test_the_manuals_commands_run_as_written_and_print_what_it_quotes(reader):
    sim = reader.sim
    reader.follow("docs/simulator.md")
    sim.api = Api(Path(os.environ["KUBECONFIG"]))
    sim.wait("the check's first status", lambda: sim.api.items(CHECKS)[0].get("status"))
    be_on_call(reader)
    reader.follow("docs/repair.md")
    reader.follow("docs/turns.md")

    # The other pages need only a check that is not Ready, and a small fleet gives that sooner.
    sim.set_fleet(nodes=5, busy=[gpu(0)], faults=[fault("link-down", 3), fault("link-down", 4)])
    assert sim.run_again("h100")["status"] == "False"
    add_what_other_tools_install(sim)
    reader.follow("docs/gates.md")
    assert sim.status("h100")["lastHandledRequest"] == "build-42"
    for page in ("README.md", "docs/init.md", "docs/monitoring.md", "docs/watching.md"):
        reader.follow(page)

    reader.follow("docs/install.md", until="kubectl delete -k")
    assert not sim.taints()
    sim.stop_operator()  # No pod runs it here, so the Deployment's deletion would not.
    reader.follow("docs/install.md")
    reader.follow("docs/gitops.md")
    assert not reader.unread
