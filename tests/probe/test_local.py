"""The real machine's methods, on files and a server that the test makes."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from tests.probe.machine import pod_resources
from trainready.probe.local import LocalMachine
from trainready.probe.podresources import read_pods

HUNG_DRIVER = """
import sys, threading, types
from tests.probe.nodes import Node
from trainready.cli.probe import probe
from trainready.probe import local

node = Node()
node.nvml = lambda: types.SimpleNamespace(nvmlInit=threading.Event().wait)
local.LocalMachine = lambda: node
assert not {"grpc", "kubernetes", "kopf", "pynvml"} & set(sys.modules)
probe(types.SimpleNamespace(args=["--nvml-timeout", "1ms"]))
"""


def test_files(tmp_path: Path) -> None:
    (tmp_path / "file").write_text("1\n")
    (tmp_path / "link").symlink_to("file")
    machine = LocalMachine()
    assert machine.read(f"{tmp_path}/link") == b"1\n"
    assert sorted(machine.list(str(tmp_path))) == ["file", "link"]
    assert machine.resolve(f"{tmp_path}/link") == os.path.realpath(tmp_path / "file")
    assert machine.filesystem_bytes(str(tmp_path)) > 0
    machine.open_device(f"{tmp_path}/file")


@pytest.mark.parametrize("method", ["read", "list", "resolve", "open_device", "filesystem_bytes"])
def test_absent_files_and_loops_raise_oserror(tmp_path: Path, method: str) -> None:
    (tmp_path / "loop").symlink_to("loop")
    for name in ("absent", "loop"):
        with pytest.raises(OSError):
            getattr(LocalMachine(), method)(f"{tmp_path}/{name}")


def test_pod_resources_over_grpc() -> None:
    reply = pod_resources("train", ("nvidia.com/gpu", 1))
    handlers = {"List": grpc.unary_unary_rpc_method_handler(lambda request, context: reply)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("v1.PodResourcesLister", handlers)]
    )
    with tempfile.TemporaryDirectory() as directory:  # A socket's path must be short.
        socket = f"{directory}/kubelet.sock"
        assert read_pods(LocalMachine(), socket) is None
        server.add_insecure_port(f"unix:{socket}")
        server.start()
        try:
            assert [pod.name for pod in read_pods(LocalMachine(), socket)] == ["default/train"]
            with pytest.raises(OSError):
                LocalMachine().grpc(socket, "/v1.PodResourcesLister/Other")
        finally:
            server.stop(None).wait()


def test_the_command_exits_though_the_driver_hangs() -> None:
    done = subprocess.run(
        [sys.executable, "-c", HUNG_DRIVER],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        check=True,
        timeout=120,
    )
    assert json.loads(done.stdout)["nvml"] == "hung"
