"""The files that hold serial numbers, which only root may read."""

import errno

from trainready.sim.hardware.parts import Nic
from trainready.sim.hardware.view.tree import Entry, Fails, Reader


def product_serial(reader: Reader) -> Entry:
    container = reader.container
    return Fails(errno.EACCES) if container.uid else f"S{container.host.part_number('system'):08X}"


def _section(tag: bytes, data: bytes) -> bytes:
    return tag + len(data).to_bytes(2, "little") + data


def vital_product_data(nic: Nic, reader: Reader) -> Entry:
    if reader.container.uid:
        return Fails(errno.EACCES)
    model = "SMDL=SW_MNG" if nic.role == "nvswitch" else "MODL=CX755106A"
    serial = f"MT24{reader.container.host.part_number(nic.slot.card):08X}"
    keywords = {"EC": "A6", "SN": f"{serial:<24}", "VA": f"MLX:MN=MLNX:CSKU=V2:{model}"}
    fields = b"".join(key.encode() + bytes([len(value)]) + value.encode() for key, value in keywords.items())
    return _section(b"\x82", f"NVIDIA {nic.card.name}".encode()) + _section(b"\x90", fields) + b"\x78"
