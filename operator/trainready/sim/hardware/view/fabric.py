"""The switches that a simulated container can hear from.

Each block has a leaf for each rail, `leaf-BLOCK-RAIL`, and one more for each further plane or bond member.
The replies are laid out as the InfiniBand specification and IEEE 802.1AB have them.
"""

import errno
import hashlib
import struct
from collections.abc import Callable, Collection

from trainready.sim.hardware.container import Container
from trainready.sim.hardware.parts import Nic
from trainready.sim.hardware.view.tree import error

_NODES_PER_OTHER_SWITCH = 40
_PORTS = 254
_NODE_DESCRIPTION, _NODE_INFO, _PORT_INFO = 0x10, 0x11, 0x15
_LID = 7


def _field(kind: int, value: bytes) -> bytes:
    return struct.pack(">H", kind << 9 | len(value)) + value


def _serial(switch: str, size: int) -> bytes:
    return hashlib.sha256(switch.encode()).digest()[:size]


class SimulatedFabric:
    def __init__(self, container: Container) -> None:
        self._container, self._host = container, container.host

    def _end(self, nic: Nic, link: int | None) -> tuple[str, int]:
        """The switch and port at the other end of the NIC's only cable, or of one of several."""
        member = self._host.member
        if nic.rail is None:
            group, place = divmod(member.index, _NODES_PER_OTHER_SWITCH)
            return f"{nic.role}-{nic.name.replace('_', '-')}-{group}", place + 1
        leaf = f"leaf-{member.block.removeprefix('block-')}-{self._host.hardware.leaves[nic.rail]}"
        return leaf + ("" if link is None else "abcd"[link]), member.place % _PORTS + 1

    def _infiniband(self, device: str, port: int) -> tuple[Nic, str, int]:
        if not self._container.privileged:
            raise error(errno.EPERM, "/dev/infiniband/umad0")
        for nic in self._host.hardware.nics:
            if device == (nic.smi or nic.name) and nic.up and self._host.neighbors:
                return nic, *self._end(nic, port - 1 if nic.smi else None)
        raise error(errno.ETIMEDOUT, device)

    def attribute(self, device: str, port: int, attribute: int, modifier: int = 0) -> bytes:
        _, switch, number = self._infiniband(device, port)
        replies = {
            _NODE_DESCRIPTION: f"MF0;{switch}:MQM9700/U1".encode(),
            _NODE_INFO: bytes([1, 1, 2, _PORTS]) + _serial(switch, 8) * 3 + bytes(8) + bytes([number]),
            _PORT_INFO: struct.pack(">16xH11xBB", _LID, 3, 3),
        }
        return replies[attribute].ljust(64, b"\0")

    def port_counters(self, device: str, port: int, lid: int, switch_port: int) -> bytes:
        nic, *_ = self._infiniband(device, port)
        # A bad cable spoils both directions.
        symbols = min(self._host.counter(nic.name, "symbol_error"), 0xFFFF) if nic.errors else 0
        return struct.pack(">xBxxH", switch_port, symbols).ljust(64, b"\0")

    def listen(self, interfaces: Collection[str], seconds: float, hear: Callable[[str, bytes], bool]) -> None:
        container = self._container
        if not (self._host.neighbors and container.host_network and container.can("NET_RAW")):
            return
        for nic in self._host.hardware.nics:
            for link, interface in enumerate(nic.members or [nic.netdev or ""]):
                # A port sends a frame every 30 seconds, so a short wait misses most.
                due = self._host.number(interface) % 30
                if interface in interfaces and nic.member_up(link) and due <= seconds:
                    switch, port = self._end(nic, link if nic.members else None)
                    fields = (b"\x04" + _serial(switch, 6), f"\x05swp{port}".encode(), b"\0\x78")
                    frame = b"".join(_field(kind, value) for kind, value in enumerate(fields, 1))
                    hear(interface, frame + _field(5, switch.encode()) + _field(0, b""))
