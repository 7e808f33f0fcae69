"""A simulator and an operator as separate processes. Tests reach them through the API alone."""

import itertools
import os
import shutil
import subprocess
import sys
import time

import yaml

from e2e.api import CHECKS, HISTORIES, MPI_JOBS, NODES, OUR_PODS, REPORTS, TEST_PODS, Api

PATIENCE = 240
SETPRIV = shutil.which("setpriv")
_requests = itertools.count()


class SimCluster:
    def __init__(self, directory):
        self.directory = directory
        self.fleet_file = directory / "fleet.yaml"
        self.fleet = {}
        self.simulator = self.api = None
        self.operator = None
        self._operator_command = None
        self._processes = []

    # Processes

    def spawn(self, name, *command, **environment):
        with (self.directory / f"{name}.log").open("ab") as log:
            # setpriv ends it if the test run is killed.
            guard = [SETPRIV, "--pdeathsig", "TERM"] if SETPRIV else []
            arguments = [*guard, sys.executable, *map(str, command)]
            process = subprocess.Popen(arguments, stdout=log, stderr=log, env=os.environ | environment)
        self._processes.append(process)
        return process

    def log(self, name):
        path = self.directory / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def start(self, **fleet):
        self._write_fleet({"nodes": 0} | fleet)
        self.simulator = self.spawn(
            "sim", "-m", "trainready", "sim", "--fleet", self.fleet_file, "--dir", self.directory
        )
        self.wait("the simulator", (self.directory / "kubeconfig").exists, seconds=900)
        self.api = Api(self.directory / "kubeconfig")

    def spawn_operator(self, *flags, name="operator", prelude="", kubeconfig=None):
        """Start an operator under its shipped RBAC. `prelude` is Python that runs in its process first."""
        program = f"{prelude}\nfrom trainready.cli import main\nmain()"
        kubeconfig = kubeconfig or self.directory / "operator.kubeconfig"
        return self.spawn(name, "-c", program, "operator", *flags, KUBECONFIG=str(kubeconfig))

    def use_operator(self, *flags, **options):
        """Start the operator, unless one with these flags is running."""
        if (
            self.operator is None
            or self.operator.poll() is not None
            or self._operator_command != (flags, options)
        ):
            self.stop_operator()
            self.operator, self._operator_command = self.spawn_operator(*flags, **options), (flags, options)

    def stop_operator(self, *, kill=False):
        operator, self.operator = self.operator, None
        if operator:
            operator.kill() if kill else operator.terminate()
            operator.wait(60)

    def close(self):
        for process in reversed(self._processes):
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()

    def wait(self, what, condition, seconds=PATIENCE, poll=0.1):
        """The condition's first true value."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            for name, process in (("sim", self.simulator), ("operator", self.operator)):
                assert not process or process.poll() is None, f"the {name} stopped:\n{self.log(name)[-3000:]}"
            if time.monotonic() > deadline:
                checks = [check["status"] for check in self.api.items(CHECKS)] if self.api else []
                raise AssertionError(f"waited in vain for {what}\n{checks}\n{self.log('operator')[-3000:]}")
            time.sleep(poll)
        return value

    def kubectl(self, *arguments, stdin=None):
        command = [self.directory / "bin/kubectl", f"--cache-dir={self.directory / 'cache'}", *arguments]
        return self._run(command, stdin)

    def cli(self, *arguments, stdin=None):
        return self._run([sys.executable, "-m", "trainready", *arguments], stdin)

    def _run(self, command, stdin):
        environment = os.environ | {"KUBECONFIG": str(self.directory / "kubeconfig")}
        return subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            env=environment,
            timeout=PATIENCE,
            check=False,
        )

    # The fleet

    def _write_fleet(self, fleet):
        self.fleet = fleet
        draft = self.fleet_file.with_suffix(".new")
        draft.write_text(yaml.safe_dump(fleet))
        draft.replace(self.fleet_file)

    def set_fleet(self, **fleet):
        if fleet != self.fleet:
            before = self.log("sim")
            self._write_fleet(fleet)
            said = self.wait("the fleet", lambda: "fleet" in (new := self.log("sim")[len(before) :]) and new)
            assert "Applied /" in said, said

    def change_fleet(self, **changes):
        self.set_fleet(**self.fleet | changes)

    def reset(self):
        """Remove every check, node and history that the last test left."""
        while self.api.recordings:
            self.api.recordings.pop().stop.set()
        for check in self.api.items(CHECKS):
            path = f"{CHECKS}/{check['metadata']['name']}"
            if self.operator is None or self.operator.poll() is not None:
                self.api.patch(path, {"metadata": {"finalizers": None}})
            self.api.delete(path)
        self.wait("the checks to go", self._cleared)
        self.set_fleet(nodes=0)
        self.wait("the nodes to go", lambda: not self.api.items(NODES))
        if self.api.get(HISTORIES):  # The next test's nodes are the same machines.
            self.api.delete(HISTORIES)

    def _cleared(self):
        """Whether all is gone. Pods that no kubelet will end are forced, or Kubernetes would wait."""
        for pod in self.api.items(OUR_PODS):
            node = pod["spec"].get("nodeName")
            abandoned = node and (node in self.fleet.get("notReady", ()) or self.node(node) is None)
            if "deletionTimestamp" in pod["metadata"] and abandoned:
                self.api.delete(f"{OUR_PODS}/{pod['metadata']['name']}?gracePeriodSeconds=0")
        return not self.api.items(CHECKS) and not self.leftovers() and not self.api.items(OUR_PODS)

    # Checks

    def create(self, name="check", **spec):
        body = {
            "apiVersion": "trainready.io/v1alpha1",
            "kind": "TrainingHealthCheck",
            "metadata": {"name": name},
        }
        return self.api.create(CHECKS, body | {"spec": spec})

    def edit(self, name="check", **spec):
        generation = self.api.patch(f"{CHECKS}/{name}", {"spec": spec})["metadata"]["generation"]
        self.wait("the edit to be seen", lambda: self.status(name)["observedGeneration"] == generation)

    def delete(self, name="check"):
        self.api.delete(f"{CHECKS}/{name}")
        self.wait("the check to go", lambda: self.api.get(f"{CHECKS}/{name}") is None)

    def status(self, name="check"):
        return self.api.get(f"{CHECKS}/{name}")["status"]

    def condition(self, kind="Ready", name="check"):
        return next((c for c in self.status(name).get("conditions", ()) if c["type"] == kind), {})

    def answer(self, name="check"):
        """Ready, once it is True or False."""
        return self.wait(
            "an answer", lambda: (c := self.condition("Ready", name)).get("status") in ("True", "False") and c
        )

    def run(self, name="check", **spec):
        self.create(name, **spec)
        return self.answer(name)

    def request(self, name="check", nodes=()):
        request = f"r{next(_requests)}" + (f" nodes={','.join(nodes)}" if nodes else "")
        self.api.patch(f"{CHECKS}/{name}", {"metadata": {"annotations": {"trainready.io/run": request}}})
        return request

    def run_again(self, name="check", nodes=()):
        request = self.request(name, nodes)
        self.wait("the requested run", lambda: self.status(name).get("lastHandledRequest") == request)
        return self.condition("Ready", name)

    # What the operator did

    def reports(self, name="check"):
        items = self.api.items(REPORTS)
        return {item["spec"]["nodeName"]: item["status"] for item in items if item["spec"]["check"] == name}

    def verdicts(self, name="check"):
        return {node: report["verdict"] for node, report in self.reports(name).items()}

    def findings(self, name="check"):
        """The findings above Info, by node."""
        found = {
            node: [finding for finding in report.get("findings", ()) if finding["severity"] != "Info"]
            for node, report in self.reports(name).items()
        }
        return {node: findings for node, findings in found.items() if findings}

    def reasons(self, name="check"):
        return {node: [f["reason"] for f in findings] for node, findings in self.findings(name).items()}

    def node(self, name):
        return self.api.get(f"{NODES}/{name}")

    def taints(self, key="trainready.io/unhealthy"):
        return {
            node["metadata"]["name"]: taint.get("value")
            for node in self.api.items(NODES)
            for taint in node["spec"].get("taints", ())
            if taint["key"] == key
        }

    def leftovers(self):
        return [item["metadata"]["name"] for path in (TEST_PODS, MPI_JOBS) for item in self.api.items(path)]


def fault(kind, node=None, **parameters):
    """A fault for the fleet file. `node` is a number, or "*"."""
    target = {} if node is None else {"node": node if isinstance(node, str) else gpu(node)}
    return {"kind": kind, **target, **parameters}


def gpu(number):
    return f"gpu-{number:04d}"
