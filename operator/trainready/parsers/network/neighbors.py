"""What switches say about themselves: LLDP frames (IEEE 802.1AB) and InfiniBand management attributes."""

import re
import struct
from typing import Literal

from trainready.facts.cables import Neighbor

NODE_DESCRIPTION, NODE_INFO, PORT_INFO = 0x10, 0x11, 0x15

_CHASSIS, _PORT, _TIME_TO_LIVE, _PORT_DESCRIPTION, _SYSTEM_NAME, _SYSTEM, _CAPABILITIES = range(1, 8)
_ADDRESS_SUBTYPES = {_CHASSIS: (4, 5), _PORT: (3, 4)}
"""The subtypes of an ID that is a MAC or network address, and so no text."""
_BRIDGE_OR_ROUTER = 0x14
_UNNAMED_NEXUS = "switch"

_SWITCH = 2
_FOUR_LANES = 0x02
_MANAGED = re.compile(r"MF\d+;([^:]+):.*")
"""How NVIDIA's managed switches wrap their host name: MF0;leaf-7:MQM9700/U1."""
_PORT_COUNTERS = struct.Struct(">4xHBBH4xH")
_COUNTER_NAMES = (
    "symbol_error",
    "link_error_recovery",
    "link_downed",
    "port_rcv_errors",
    "port_xmit_discards",
)


def _text(value: bytes) -> str:
    return value.partition(b"\0")[0].decode(errors="replace").strip()


def _fields(payload: bytes) -> dict[int, bytes]:
    """The first value of each type. Each has 7 bits of type and 9 of length before it."""
    fields: dict[int, bytes] = {}
    offset = 0
    while header := int.from_bytes(payload[offset : offset + 2], "big"):
        start, offset = offset + 2, offset + 2 + (header & 0x1FF)
        if offset <= len(payload):
            fields.setdefault(header >> 9, payload[start:offset])
    return fields


def lldp_neighbor(payload: bytes) -> Neighbor | None:
    """The switch that sent the frame. None for a host's frame, a farewell or a damaged one."""
    fields = _fields(payload)

    def identifier(kind: int) -> tuple[str, bool]:
        value = fields.get(kind) or b"\0"
        is_address = value[0] in _ADDRESS_SUBTYPES[kind]
        return value[1:].hex(":") if is_address else _text(value[1:]), is_address

    (chassis, _), (port, is_address) = identifier(_CHASSIS), identifier(_PORT)
    enabled = int.from_bytes(fields.get(_CAPABILITIES, b"")[2:4], "big")
    if not (chassis and port and any(fields.get(_TIME_TO_LIVE, b""))):
        return None
    if enabled and not enabled & _BRIDGE_OR_ROUTER:
        return None
    if is_address:
        port = _text(fields.get(_PORT_DESCRIPTION, b"")) or port
    name = _text(fields.get(_SYSTEM_NAME, b""))
    # By default NX-OS sends each port's own address as the chassis ID, so only the name is the switch's.
    if b"NX-OS" in fields.get(_SYSTEM, b"") and name.partition(".")[0] not in ("", _UNNAMED_NEXUS):
        chassis = name
    return Neighbor(id=chassis, name=name or None, port=port)


def switch_of(node_info: bytes) -> tuple[str, int] | None:
    """The switch's GUID and the port at which the query came in. None if the neighbour is no switch."""
    return (f"0x{node_info[12:20].hex()}", node_info[36]) if node_info[2] == _SWITCH else None


def switch_name(description: bytes) -> str | None:
    text = _text(description)
    return managed[1] if (managed := _MANAGED.fullmatch(text)) else text or None


def lid_of(port_info: bytes) -> int:
    return int.from_bytes(port_info[16:18], "big")


def limit_of(port_info: bytes) -> Literal["width", "speed"] | None:
    """What the port supports and has not enabled. Speeds from FDR up have fields of their own."""
    if port_info[30] & ~port_info[29] & _FOUR_LANES:
        return "width"
    extended = port_info[62] & 0x0F
    supported, enabled = (extended, port_info[63]) if extended else (port_info[32] >> 4, port_info[35])
    return "speed" if (supported & enabled).bit_length() < supported.bit_length() else None


def errors_of(port_counters: bytes) -> dict[str, int]:
    """The error counters that are not zero, under the names that sysfs has for a NIC's."""
    counts = _PORT_COUNTERS.unpack_from(port_counters)
    return {name: count for name, count in zip(_COUNTER_NAMES, counts, strict=True) if count}
