"""The examples for repair systems, before a real API server."""

import os
import subprocess
from pathlib import Path

import pytest

from e2e.jobs import CRDS
from e2e.sim_cluster import gpu
from e2e.tools import ROOT, shipped, succeeded

EXAMPLES = ROOT / "examples/repair"
DRY_RUN = ("apply", "--dry-run=server", "--validate=strict", "-f")


def test_the_checks_with_a_providers_labels_are_valid(bare_sim):
    for name in ("gke.yaml", "hyperpod.yaml"):
        succeeded(bare_sim.kubectl(*DRY_RUN, EXAMPLES / name))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("example", "crd"),
    [
        ("node-health-check.yaml", "remediation.medik8s.io_nodehealthchecks.yaml"),
        ("machine-health-check.yaml", "cluster.x-k8s.io_machinehealthchecks.yaml"),
    ],
)
def test_an_example_fits_its_projects_crd(shared, example, crd, request):
    if not (path := shared / "upstream" / crd).exists():
        pytest.skip(f"needs {path}")
    sim, (body,) = request.getfixturevalue("bare_sim"), shipped(path)
    sim.api.create(CRDS, body)
    try:
        name = body["metadata"]["name"]
        succeeded(sim.kubectl("wait", "--for=condition=Established", f"crd/{name}"))
        succeeded(sim.kubectl(*DRY_RUN, EXAMPLES / example))
    finally:
        sim.api.delete(f"{CRDS}/{body['metadata']['name']}")


@pytest.mark.exhaustive
def test_kured_gets_its_sentinel_only_for_a_standing_request_of_this_boot(bare_sim, tmp_path):
    sim, node = bare_sim, gpu(0)
    sim.set_fleet(nodes=1)
    (patch,) = shipped(EXAMPLES / "kured-patch.yaml")
    command = patch["spec"]["template"]["spec"]["containers"][1]["command"]
    (tmp_path / "sleep").symlink_to("/bin/false")  # That ends the loop after one look.
    path = os.pathsep.join((str(tmp_path), str(sim.directory / "bin"), os.defpath))
    variables = {"PATH": path, "NODE": node, "KUBECONFIG": str(sim.directory / "kubeconfig")}
    this_boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def reboots(kind, status, boot):
        annotations = {"trainready.io/repair": f'{{"action":"Reboot","bootId":"{boot}"}}'}
        conditions = [{"type": kind, "status": status}]
        sim.api.patch(f"/api/v1/nodes/{node}", {"metadata": {"annotations": annotations}})
        sim.api.patch(f"/api/v1/nodes/{node}/status", {"status": {"conditions": conditions}})
        looked = subprocess.run(
            command, cwd=tmp_path, env=variables | {"HOME": str(tmp_path)}, capture_output=True, check=False
        )
        assert looked.stderr == b""
        return (tmp_path / "reboot").exists()

    assert reboots("TrainingRebootNeeded", "True", this_boot)
    assert not reboots("TrainingRebootNeeded", "True", "the boot before")
    assert not reboots("TrainingRebootNeeded", "False", this_boot)
    assert not reboots("TrainingReplacementNeeded", "True", this_boot)
