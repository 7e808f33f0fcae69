"""A simulated node's /sys as real files, and the real watcher process on them."""

import http.client
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.sim.containers import start, world
from trainready.sim.hardware.view.sysfs import sysfs
from trainready.sim.hardware.view.tree import Link, Reader

WATCHER = Path(sys.executable).with_name("trainready-watcher")


def write_sysfs(root, profile="h100-ib"):
    pod = {"metadata": {"name": "pod"}, "spec": {"containers": [{"name": "main", "image": "any"}]}}
    container = start(world(profile=profile), pod)

    def write(path, entry):
        while callable(entry):
            entry = entry(Reader(container, True))
        if isinstance(entry, dict):
            path.mkdir()
            for name, child in entry.items():
                write(path / name, child)
        elif isinstance(entry, Link):
            path.symlink_to(entry.target)
        elif isinstance(entry, str | bytes):
            path.write_bytes(entry if isinstance(entry, bytes) else f"{entry}\n".encode())

    write(root / "sys", sysfs(container.host.hardware))


class RunningWatcher:
    def __init__(self, process, port):
        self.process, self.port = process, port

    def readiness(self):
        """The status that the kubelet's probe would get."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", "/")
            return connection.getresponse().status
        finally:
            connection.close()


@contextmanager
def running_watcher(root):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [WATCHER, "--root", root, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield RunningWatcher(process, port)
        finally:
            process.terminate()
