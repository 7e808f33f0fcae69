"""The machine that the real probe sees from inside a simulated container."""

import errno
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from trainready.sim.hardware.container import MEMORY_BYTES, Container
from trainready.sim.hardware.view import podresources
from trainready.sim.hardware.view.fabric import SimulatedFabric
from trainready.sim.hardware.view.nvml import Nvml
from trainready.sim.hardware.view.rootfs import POD_RESOURCES, root_of
from trainready.sim.hardware.view.tree import FileTree, error

_STATISTICS = (
    "link_down_events_phy", "rx_crc_errors_phy", "rx_symbol_err_phy", "rx_pcs_symbol_err_phy",
    "tx_discards_phy", "rx_pause_ctrl_phy", "tx_pause_ctrl_phy", "rx_prio3_pause", "rx_prio3_pause_duration",
    "tx_prio3_pause", "tx_prio3_pause_duration", "rx_prio3_discards", "tx_pause_storm_warning_events",
    "tx_pause_storm_error_events", "rx_discards_phy",
)  # fmt: skip
_REPLIES = {
    "/v1.PodResourcesLister/List": podresources.listing,
    "/v1.PodResourcesLister/GetAllocatableResources": podresources.allocatable,
}


class SimulatedMachine:
    def __init__(self, container: Container) -> None:
        self._container, self._host = container, container.host
        self._hardware, self._tree = self._host.hardware, root_of(container)
        self.environ: Mapping[str, str] = container.environ

    @property
    def _files(self) -> FileTree:
        if self._hardware is not self._host.hardware:
            self._hardware, self._tree = self._host.hardware, root_of(self._container)
        return self._tree

    def read(self, path: str) -> bytes:
        return self._files.read(path)

    def list(self, path: str) -> list[str]:
        return self._files.names(path)

    def resolve(self, path: str) -> str:
        return self._files.find(path).path or "/"

    def open_device(self, path: str) -> None:
        self._files.read(path)

    def filesystem_bytes(self, path: str) -> int:
        return self._container.shm_bytes if self.resolve(path) == "/dev/shm" else MEMORY_BYTES

    def kernel_log(self) -> bytes:
        if not (self._container.privileged and self._container.can("SYSLOG")):
            raise error(errno.EPERM if self._container.privileged else errno.ENOENT, "/dev/kmsg")
        records = self._host.log.records()
        return "".join(
            f"{priority},{number},{int(seconds * 1e6)},-;{text}\n"
            for number, (priority, seconds, text) in records
        ).encode()

    def follow_kernel_log(self) -> Callable[[], Iterable[bytes]]:
        self.kernel_log()
        read: set[bytes] = set()

        def unread() -> Iterable[bytes]:
            records = {record.split(b",", 2)[2]: record for record in self.kernel_log().splitlines()}
            new = [record for key, record in records.items() if key not in read]
            read.update(records)
            return new

        return unread

    def ethtool_statistics(self, interface: str) -> dict[str, int]:
        for nic in self._host.hardware.nics:
            member = self._container.host_network and interface in nic.members
            if member or self._container.netdev(nic) == interface:
                physical = nic.link == "Ethernet" and not nic.physical and (member or not nic.members)
                return {name: self._host.counter(nic.name, name) for name in _STATISTICS if physical}
        raise error(errno.ENODEV, interface)

    def grpc(self, socket: str, method: str) -> bytes:
        if self._files.read(socket) != POD_RESOURCES or method not in _REPLIES:
            raise error(errno.ECONNREFUSED, socket)
        return _REPLIES[method](self._host)

    def nvml(self) -> Any:
        return Nvml(self._container)

    def fabric(self) -> SimulatedFabric:
        return SimulatedFabric(self._container)

    def sleep(self, seconds: float) -> None:
        self._host.skip(seconds)
