"""The numbers by which a provider finds a machine, a GPU or a NIC."""

from trainready.facts.host import Nic
from trainready.facts.identity import identifier
from trainready.probe.files import Files
from trainready.probe.pci import DEVICES
from trainready.probe.rdma import CLASS

_VPD_READ_ONLY = 0x90
_UUID = r"^GPU UUID:\s*(GPU-[0-9a-f-]{36})$"
_GROUPS = r"((?:[0-9a-f]{4}:){3}[0-9a-f]{4})$"


def machine_serial(host: Files) -> str | None:
    serials = (host.text(f"/sys/class/dmi/id/{part}_serial") for part in ("product", "chassis", "board"))
    return next(filter(None, map(identifier, serials)), None)


def gpu_uuid(proc: Files, address: str) -> str | None:
    """The UUID in the driver's own records, which need no NVML."""
    return identifier(proc.match(f"/proc/driver/nvidia/gpus/{address}/information", _UUID))


def identified(host: Files, nic: Nic) -> Nic:
    """The NIC with its GUID and serial number. An InfiniBand port's first GID ends in its GUID."""
    source = f"ports/{nic.port}/gids/0" if nic.link_layer == "InfiniBand" else "node_guid"
    groups = identifier(host.match(f"{CLASS}/{nic.name}/{source}", _GROUPS))
    vpd = host.raw(f"{DEVICES}/{nic.address}/vpd") if nic.address else None
    return nic.replace(guid=groups and f"0x{groups.replace(':', '')}", serial=_vpd_serial(vpd or b""))


def _vpd_serial(vpd: bytes) -> str | None:
    """The keyword SN of a card's Vital Product Data, as PCI lays it out.

    A section is a tag, two bytes of length and its data. A keyword is two letters, a length and its value.
    """
    while len(vpd) > 3 and vpd[0] != _VPD_READ_ONLY:
        vpd = vpd[3 + int.from_bytes(vpd[1:3], "little") :]
    fields = vpd[3 : 3 + int.from_bytes(vpd[1:3], "little")]
    while len(fields) > 3:
        if fields[:2] == b"SN":
            return identifier(fields[3 : 3 + min(fields[2], 64)].decode("ascii", "ignore").strip("\0"))
        fields = fields[3 + fields[2] :]
    return None
