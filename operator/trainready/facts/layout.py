"""How a node's compute NICs and GPUs are arranged, once storage and management NICs are set aside."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Rail:
    """One compute NIC's place. Like nodes fix the numbering, so a missing NIC leaves a rail empty."""

    index: int
    pci_address: str | None
    device: str | None
    gbps: float | None
    """The present rate, if the port is up."""
    expected_gbps: float | None
    """The rate on like nodes."""
    gpu: int | None
    """The GPU that it serves, by index in PCI order."""
    distance: str | None
    """PIX, PXB, PHB, NODE or SYS."""
    numa_node: int | None
    """That GPU's NUMA node."""


@dataclass(frozen=True, slots=True)
class Layout:
    gpu_model: str | None
    gpus: int | None
    nvlinks: int | None
    """Active NVLinks per GPU on like nodes."""
    fabric: str | None
    """InfiniBand, RoCE or EFA."""
    rails: tuple[Rail, ...]
