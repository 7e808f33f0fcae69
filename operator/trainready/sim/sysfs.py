"""/sys for one kind of hardware: the PCI tree, with its RDMA devices and interfaces."""

import errno
import struct
from functools import lru_cache

from trainready.sim.hardware import Hardware
from trainready.sim.profiles import Gpu, Nic, Slot, on_cpu
from trainready.sim.sysfs_rdma import interface, rdma_device, visible_netdev
from trainready.sim.tree import Directory, Entry, Fails, Link, Sight, directory

_SPEEDS = {1: "2.5", 3: "8.0", 4: "16.0", 5: "32.0"}
_MELLANOX, _AMAZON, _NVIDIA, _INTEL, _BROADCOM = 0x15B3, 0x1D0F, 0x10DE, 0x8086, 0x1000
_BRIDGE = 0x060400
_ACS_OFF, _ACS_ON = 0x0000, 0x001D


def span(cpus: range) -> str:
    return f"{cpus[0]}-{cpus[-1]}"


def _speed(generation: int) -> str:
    return f"{_SPEEDS[generation]} GT/s PCIe"


def _config(vendor: int, device: int, acs: int | None) -> Entry:
    """Advanced Error Reporting comes first in the capability chain, then ACS where there is one."""
    space = bytearray(4096)
    struct.pack_into("<HH", space, 0, vendor, device)
    struct.pack_into("<I", space, 0x100, 0x0002_0001 | (0 if acs is None else 0x170 << 20))
    if acs is not None:
        struct.pack_into("<IHH", space, 0x170, 0x0001_000D, 0x005F, acs)
    whole = bytes(space)
    return lambda sight: whole if sight.container.can("SYS_ADMIN") else whole[:64]


class _Builder:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware, self.profile = hardware, hardware.profile
        self.sys: Directory = {}
        self.paths: dict[str, str] = {}
        """Where each NIC that has an interface is."""

    def link(self, place: str, name: str, target: str) -> Link:
        link = directory(self.sys, place)[name] = Link("../" * (place.count("/") + 1) + target)
        return link

    def function(
        self, path: str, slot: Slot, ids: tuple[int, int, int], driver: str, acs: int | None
    ) -> None:
        vendor, device, kind = ids
        files = directory(self.sys, path)
        if "vendor" in files:
            return
        generation, width = (slot.generation, slot.width) if kind != _BRIDGE else (5, 16)
        files |= {
            "vendor": f"0x{vendor:04x}",
            "device": f"0x{device:04x}",
            "class": f"0x{kind:06x}",
            "numa_node": str(slot.numa),
            "local_cpulist": span(self.profile.cpus_of(slot.numa)),
            "max_link_speed": _speed(generation),
            "max_link_width": str(width),
            "current_link_speed": _speed(generation),
            "current_link_width": str(width),
            "config": _config(vendor, device, acs),
        }
        self.link("bus/pci/devices", path.rpartition("/")[2], path)
        directory(self.sys, f"bus/pci/drivers/{driver}")
        self.link(path, "driver", f"bus/pci/drivers/{driver}")
        if self.hardware.iommu or not self.profile.virtual:
            group = f"kernel/iommu_groups/{len(directory(self.sys, 'kernel/iommu_groups'))}"
            directory(self.sys, group)["type"] = "DMA-FQ" if self.hardware.iommu else "identity"
            self.link(path, "iommu_group", group)

    def endpoint(self, slot: Slot, ids: tuple[int, int, int], driver: str, speed: Entry, width: int) -> str:
        """Add a device and the bridges above it. Both ends of its link show the same state."""
        path = f"devices/{slot.root}"
        for depth, bridge in enumerate(slot.bridges):
            path += f"/{bridge}"
            # Root ports keep ACS on everywhere: traffic between a GPU and its NIC does not reach them.
            redirects = depth == 0 or self.hardware.acs or self.profile.virtual
            acs = None if depth == 1 else _ACS_ON if redirects else _ACS_OFF
            model = (_BROADCOM, 0xC030) if depth else (_INTEL, 0x352A)
            self.function(path, slot, (*model, _BRIDGE), "pcieport", acs)
        state = {"current_link_speed": speed, "current_link_width": str(width)}
        if slot.bridges:
            directory(self.sys, path).update(state)
        path += f"/{slot.address}"
        self.function(path, slot, ids, driver, None)
        directory(self.sys, path).update(state)
        return path

    def gpu(self, gpu: Gpu) -> None:
        def speed(sight: Sight) -> str:
            """An idle GPU slows its link to save power."""
            return _speed(gpu.slot.generation if sight.container.host.working(gpu) else 1)

        self.endpoint(gpu.slot, (_NVIDIA, self.profile.chip.device_id, 0x030200), "nvidia", speed, 16)

    def nic(self, nic: Nic, number: int) -> None:
        if nic.link == "Unknown":
            ids, driver = (_AMAZON, 0xEFA1, 0x020000), "efa"
        else:
            model = 0x101E if nic.physical else 0x101C if self.profile.virtual else 0x1021
            ids, driver = (_MELLANOX, model, 0x020700 if nic.link == "InfiniBand" else 0x020000), "mlx5_core"
        slot = nic.slot
        path = self.endpoint(
            slot, ids, driver, _speed(slot.generation), slot.width // (2 if nic.narrow else 1)
        )
        files = directory(self.sys, path)
        if nic.physical:
            files |= {"physfn": Link(f"../{nic.physical}"), "current_link_speed": "Unknown"}
            files["current_link_width"] = "0"
            parent = directory(self.sys, f"{path.rpartition('/')[0]}/{nic.physical}")
            parent |= {"virtfn0": Link(f"../{slot.address}"), "sriov_numvfs": "1"}
        elif not self.profile.virtual:
            marker = b"SMDL=SW_MNG" if nic.role == "nvswitch" else b"MODL=CX755106A"
            vpd = b"\x82\x11\x00NVIDIA ConnectX-7\x90\x30\x00VA\x2dMLX:MN=MLNX:CSKU=V2:" + marker + b"\x78"
            files["vpd"] = lambda sight: Fails(errno.EACCES) if sight.container.uid else vpd

        back = Link(f"../../../{slot.address}")
        files["infiniband"] = {nic.name: rdma_device(self.hardware, nic) | {"device": back}}
        self.link("class/infiniband", nic.name, f"{path}/infiniband/{nic.name}")
        if self.hardware.verbs:
            verbs = f"uverbs{number}"
            files["infiniband_verbs"] = {
                verbs: {"ibdev": nic.name, "dev": f"231:{192 + number}", "device": back}
            }
            self.link("class/infiniband_verbs", verbs, f"{path}/infiniband_verbs/{verbs}")
        if nic.netdev:
            netdev = interface(nic) | {"device": back}
            files["net"] = lambda sight: {name: netdev} if (name := visible_netdev(sight, nic)) else {}
            self.paths[nic.name] = path

    def interfaces(self, sight: Sight) -> Directory:
        virtual = Link("../../devices/virtual/net/eth0")
        found: Directory = {"lo": Link("../../devices/virtual/net/lo"), "eth0": virtual}
        for nic in self.hardware.nics:
            if name := visible_netdev(sight, nic):
                found[name] = Link(f"../../{self.paths[nic.name]}/net/{name}")
        return found

    def build(self) -> Directory:
        profile, sys = self.profile, self.sys
        for gpu in self.hardware.gpus:
            self.gpu(gpu)
        for nic in self.hardware.nics:
            self.nic(nic, verbs_number(self.hardware, nic))
        if not profile.virtual:
            # NVSwitches share the GPUs' vendor, and the board's own display adapter their class.
            for i in range(4):
                self.endpoint(on_cpu(0x84, 1, i, 3, 2), (_NVIDIA, 0x22A3, 0x068000), "nvidia", _speed(3), 2)
            self.endpoint(on_cpu(0x06, 0, 0, 1, 1), (0x1A03, 0x2000, 0x030000), "ast", _speed(1), 1)
        directory(sys, "devices/virtual/net").update({"lo": {"mtu": "65536"}, "eth0": {"mtu": "1500"}})
        directory(sys, "class")["net"] = self.interfaces
        directory(sys, "devices/virtual/dmi/id").update(
            sys_vendor=profile.vendor, product_name=profile.product
        )
        self.link("class/dmi", "id", "devices/virtual/dmi/id")
        for numa in range(profile.numa_nodes):
            directory(sys, f"devices/system/node/node{numa}")["cpulist"] = span(profile.cpus_of(numa))
        directory(sys, "devices/system/node")["online"] = span(range(profile.numa_nodes))
        modules = ["nvidia", "nvidia_peermem"] if profile.peermem and self.hardware.gdr else ["nvidia"]
        for module in modules:
            directory(sys, f"module/{module}")["version"] = lambda sight: sight.container.host.override.driver
        return sys


def verbs_number(hardware: Hardware, nic: Nic) -> int:
    return hardware.nics.index(nic)


@lru_cache(maxsize=32)
def sysfs(hardware: Hardware) -> Directory:
    return _Builder(hardware).build()
