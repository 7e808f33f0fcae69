"""The healthy machines, with the oddities that fool health checkers."""

from dataclasses import dataclass, replace
from typing import Literal

Link = Literal["InfiniBand", "Ethernet", "Unknown"]
GPU_RESOURCE = "nvidia.com/gpu"
DRA_DRIVER = "dra.net"
GPUS = 8


@dataclass(frozen=True, slots=True)
class Slot:
    """A PCI function's place. `bridges` run from the root port down; a VM's devices have none."""

    address: str
    root: str
    bridges: tuple[str, ...]
    numa: int
    generation: int
    width: int = 16


@dataclass(frozen=True, slots=True)
class Gpu:
    index: int
    slot: Slot
    links_down: int = 0
    link_errors: bool = False
    throttled: bool = False
    xids: tuple[int, ...] = ()

    @property
    def lost(self) -> bool:
        return 79 in self.xids


@dataclass(frozen=True, slots=True)
class Nic:
    name: str
    slot: Slot
    link: Link
    gbps: int
    netdev: str | None
    role: Literal["compute", "storage", "management", "unused", "nvswitch"] = "compute"
    rail: int | None = None
    gpu: int | None = None
    """The GPU that it is there to serve."""
    physical: str | None = None
    """For a virtual function, its physical function's address."""
    up: bool = True
    far: bool = False
    narrow: bool = False
    errors: bool = False
    has_address: bool = True
    dcqcn: bool = True
    old_firmware: bool = False
    injected: bool = True
    """Whether the device plugin really hands over its device node."""
    slowdowns: tuple[tuple[float, float], ...] = ()
    """Factors that nothing in sysfs shows, each with its chance of applying to one test."""


def dra_name(nic: str) -> str:
    """A ResourceSlice allows no underscore in a device's name."""
    return nic.replace("_", "-")


@dataclass(frozen=True)
class Chip:
    name: str
    family: str
    device_id: int
    memory_mib: int
    nvlinks: int
    alone: float
    """All-reduce busbw of one node under NCCL's own choice of algorithm, in GB/s."""
    ring: float
    """The same for a ring, which also caps rings between nodes."""


@dataclass(frozen=True, eq=False)
class Profile:
    instance_type: str
    vendor: str
    product: str
    chip: Chip
    gpus: tuple[Gpu, ...]
    nics: tuple[Nic, ...]
    resource: str
    shared_slots: int = 0
    """Set for the shared device plugin, where one unit opens every compute NIC."""
    attachment: str | None = None
    virtual: bool = False
    numa_nodes: int = 2
    cpus: int = 224
    memlock: int | None = 8 << 20
    peermem: bool = False
    firmware: str = "28.41.1000"

    @property
    def rails(self) -> tuple[Nic, ...]:
        return tuple(nic for nic in self.nics if nic.rail is not None and not nic.physical)

    @property
    def link(self) -> Link:
        return self.rails[0].link

    def cpus_of(self, numa: int) -> range:
        each = self.cpus // self.numa_nodes
        return range(numa * each, (numa + 1) * each)


A100 = Chip("NVIDIA A100-SXM4-80GB", "ampere", 0x20B2, 81920, 12, alone=234, ring=234)
H100 = Chip("NVIDIA H100 80GB HBM3", "hopper", 0x2330, 81559, 18, alone=480, ring=368)
B200 = Chip("NVIDIA B200", "blackwell", 0x2901, 183359, 18, alone=838, ring=682)

_ROOT_BUSES = (0x15, 0x37, 0x48, 0x59, 0x97, 0xB7, 0xC7, 0xD7)


def _switched(gpu: int, port: int, generation: int = 5, width: int = 16, function: int = 0) -> Slot:
    """Behind the PCIe switch of one GPU, which itself sits on port 0."""
    bus = _ROOT_BUSES[gpu]
    bridges = (f"0000:{bus:02x}:01.0", f"0000:{bus + 1:02x}:00.0", f"0000:{bus + 2:02x}:{port:02x}.0")
    address = f"0000:{bus + 3 + port:02x}:00.{function}"
    return Slot(address, f"pci0000:{bus:02x}", bridges, gpu // 4, generation, width)


def on_cpu(bus: int, numa: int, function: int = 0, generation: int = 5, width: int = 16) -> Slot:
    address = f"0000:{bus + 1:02x}:00.{function}"
    return Slot(address, f"pci0000:{bus:02x}", (f"0000:{bus:02x}:01.0",), numa, generation, width)


def _passed_through(domain: int, numa: int) -> Slot:
    """Hyper-V gives each device a PCI domain of its own, and hides the switches."""
    bus = f"LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00/47505500-{domain:04x}-0000-3130-444531444234"
    return Slot(f"{domain:04x}:00:00.0", f"{bus}/pci{domain:04x}:00", (), numa, 4)


_BOARD = tuple(Gpu(index, _switched(index, 0)) for index in range(GPUS))


def _h100_ib() -> Profile:
    """Kernel names follow PCI order, so other NICs come between the rails, and `mlx5_1` is a prefix."""
    compute = [
        Nic(f"mlx5_{number}", _switched(rail, 1), "InfiniBand", 400, f"ib{rail}", rail=rail, gpu=rail)
        for rail, number in enumerate((0, 3, 4, 5, 6, 9, 10, 11))
    ]
    others = [
        Nic("mlx5_1", on_cpu(0x26, 0), "InfiniBand", 200, "ib8", "storage"),
        Nic("mlx5_2", on_cpu(0x26, 0, 1), "Ethernet", 100, "eth0", "management"),
        Nic("mlx5_7", on_cpu(0xA7, 1), "InfiniBand", 200, "ib9", "storage"),
        Nic("mlx5_8", on_cpu(0xA7, 1, 1), "Ethernet", 100, "eth1", "unused", up=False, has_address=False),
    ]
    return Profile("hgx-h100-ib", "NVIDIA", "DGXH100", H100, _BOARD, (*compute, *others), "rdma/ib")


def _h100_roce() -> Profile:
    compute = [
        Nic(f"mlx5_{rail + 2}", slot, "Ethernet", 200, f"rdma{rail}", rail=rail, gpu=rail // 2)
        for rail in range(16)
        for slot in [_switched(rail // 2, 1 + rail % 2)]
    ]
    functions = [
        replace(
            nic,
            name=f"mlx5_{rail + 18}",
            netdev=f"rdma{rail}v0",
            slot=replace(nic.slot, address=nic.slot.address[:-1] + "2"),
            physical=nic.slot.address,
        )
        for rail, nic in enumerate(compute)
    ]
    others = [
        Nic("mlx5_0", on_cpu(0x02, 0, 0, 4), "Ethernet", 100, "eth0", "management"),
        Nic("mlx5_1", on_cpu(0x02, 0, 1, 4), "Ethernet", 100, "eth1", "unused", up=False, has_address=False),
    ]
    nics = (*others, *compute, *functions)
    return Profile(
        "hgx-h100-roce", "Supermicro", "SYS-821GE-TNHR", H100, _BOARD, nics, "nvidia.com/rdma-vf",
        attachment="rdma-vf", peermem=True,
    )  # fmt: skip


def _a100_ib() -> Profile:
    numa = (1, 1, 0, 0, 3, 3, 2, 2)
    domains = (1, 2, 3, 4, 0xB, 0xC, 0xD, 0xE)
    gpus = tuple(Gpu(index, _passed_through(domain, numa[index])) for index, domain in enumerate(domains))
    compute = [
        Nic(f"mlx5_ib{i}", _passed_through(0x101 + i, numa[i]), "InfiniBand", 200, f"ib{i}", rail=i, gpu=i)
        for i in range(GPUS)
    ]
    front = Nic("mlx5_an0", _passed_through(0x7870, 0), "Ethernet", 100, "eth0", "management")
    return Profile(
        "Standard_ND96amsr_A100_v4", "Microsoft Corporation", "Virtual Machine", A100, gpus,
        (*compute, front), "rdma/ib",
        virtual=True, numa_nodes=4, cpus=96, peermem=True, firmware="20.31.1014",
    )  # fmt: skip


def _b200_ib() -> Profile:
    """The storage NIC shares a GPU's switch, so nearness alone does not make a compute NIC."""
    compute = [
        Nic(f"ibp{rail}", _switched(rail, 1), "InfiniBand", 400, f"ibs{rail}", rail=rail, gpu=rail)
        for rail in range(GPUS)
    ]
    managers = [
        Nic(f"mlx5_{i}", on_cpu(0x04, 0, i, 3, 2), "InfiniBand", 100, None, "nvswitch") for i in range(4)
    ]
    others = [
        Nic("mlx5_4", on_cpu(0x26, 0), "Ethernet", 100, "eth0", "management"),
        Nic("mlx5_5", _switched(4, 2), "Ethernet", 200, "eth1", "storage"),
    ]
    return Profile(
        "hgx-b200-ib", "Dell Inc.", "PowerEdge XE9680L", B200, _BOARD, (*compute, *managers, *others),
        "rdma/shared_ib", shared_slots=63, memlock=None, firmware="28.43.2026",
    )  # fmt: skip


def _h100_efa() -> Profile:
    slots = [_switched(rail // 4, 1 + rail % 4, 4, 8) for rail in range(32)]
    nics = tuple(
        Nic(f"rdmap{int(slot.address[5:7], 16)}s0", slot, "Unknown", 100, None, rail=rail, gpu=rail // 4)
        for rail, slot in enumerate(slots)
    )
    return Profile(
        "p5.48xlarge", "Amazon EC2", "p5.48xlarge", H100, _BOARD, nics, "vpc.amazonaws.com/efa",
        virtual=True, cpus=192, memlock=None, firmware="0.0.0.0",
    )  # fmt: skip


PROFILES = {
    "h100-ib": _h100_ib(),
    "h100-roce": _h100_roce(),
    "a100-ib": _a100_ib(),
    "b200-ib": _b200_ib(),
    "h100-efa": _h100_efa(),
}
