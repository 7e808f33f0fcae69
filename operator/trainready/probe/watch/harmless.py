"""The machine as the watcher may use it."""

from typing import Any

from trainready.probe.machine import Machine

_GPU_DRIVER = "/proc/driver/nvidia/"


class Harmless:
    """A Machine that never calls on the GPU driver or the kubelet.

    A handle on the driver blocks a GPU reset and an upgrade, and a call into it hangs when a GPU does.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._product_data: dict[str, bytes] = {}
        self.records: dict[bytes, bytes] = {}
        """What stands in for the kernel log: the last record of each kind that matters."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._machine, name)

    def read(self, path: str) -> bytes:
        if path.startswith(_GPU_DRIVER):
            raise OSError("the watcher does not call the GPU driver")
        if not path.endswith("/vpd"):
            return self._machine.read(path)
        # A card's product data never changes, and its firmware gives it out four bytes at a time.
        if path not in self._product_data:
            self._product_data[path] = self._machine.read(path)
        return self._product_data[path]

    def nvml(self) -> Any:
        raise OSError("the watcher does not load NVML")

    def grpc(self, socket: str, method: str) -> bytes:
        raise OSError("the watcher does not call the kubelet")

    def kernel_log(self) -> bytes:
        return b"\n".join(self.records.values())
