"""The NVML reader against a real driver, with nvidia-smi as the second opinion."""

import shutil
import subprocess
import sys

import pytest

from trainready.facts.host import HostFacts
from trainready.facts.pci import pci_address
from trainready.facts.pod.probe import PodFacts

pytestmark = pytest.mark.gpu

FIELDS = (
    "index",
    "pci.bus_id",
    "name",
    "driver_version",
    "ecc.errors.uncorrected.volatile.total",
    "uuid",
    "serial",
)


def smi(*arguments):
    return subprocess.run(
        ["nvidia-smi", *arguments], capture_output=True, text=True, timeout=120, check=False
    )


@pytest.fixture(scope="module")
def listed():
    """What nvidia-smi says of each GPU, by PCI address."""
    if not shutil.which("nvidia-smi"):
        pytest.skip("needs an NVIDIA GPU and its driver")
    answer = smi(f"--query-gpu={','.join(FIELDS)}", "--format=csv,noheader")
    if answer.returncode:
        pytest.skip(f"needs an NVIDIA GPU: {answer.stdout.strip()}")
    rows = (dict(zip(FIELDS, line.split(", "), strict=True)) for line in answer.stdout.splitlines())
    return {pci_address(row["pci.bus_id"]): row for row in rows}


def probe(view):
    command = [sys.executable, "-m", "trainready", "probe", view, "--nvml-timeout", "2m"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=600, check=True).stdout


@pytest.fixture(scope="module")
def host(listed):
    return HostFacts.model_validate_json(probe("--host"))


@pytest.fixture(scope="module")
def gpus(host):
    """A container may see more GPUs on the bus than its driver serves."""
    served = {gpu.address: gpu for gpu in host.gpus if gpu.index is not None}
    assert served
    return served


def test_the_host_probe_names_every_gpu_and_the_driver(listed, host, gpus):
    assert host.nvml == "ok"
    assert {address: (str(gpu.index), gpu.model, host.driver) for address, gpu in gpus.items()} == {
        address: (row["index"], row["name"], row["driver_version"]) for address, row in listed.items()
    }


def test_health_is_read_and_what_is_unsupported_stays_unknown(listed, gpus):
    for address, gpu in gpus.items():
        errors = listed[address]["ecc.errors.uncorrected.volatile.total"]
        assert gpu.uncorrected_ecc == (int(errors) if errors.isdecimal() else None)
        assert gpu.clock_events is not None
        assert not gpu.lost


def test_each_gpu_has_its_uuid_and_serial(listed, gpus):
    for address, gpu in gpus.items():
        serial = listed[address]["serial"]
        assert (gpu.uuid, gpu.serial) == (listed[address]["uuid"], serial if serial.isdecimal() else None)


def test_active_nvlinks_are_counted(gpus):
    for gpu in gpus.values():
        assert gpu.nvlinks_up == smi("nvlink", "--status", "-i", str(gpu.index)).stdout.count("GB/s")


def test_the_pod_probe_sees_the_gpus_that_it_was_given(listed):
    assert PodFacts.model_validate_json(probe("--pod")).gpus == tuple(sorted(listed))
