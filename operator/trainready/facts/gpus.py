"""What each GPU model's NVLink can carry."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class NvLinkFabric:
    links: int
    """Active links per GPU."""
    ring_busbw: float
    """GB/s of a healthy ring all-reduce over 8 GPUs. NVLS does better, but may be off."""


# Names are matched in this order: GB200 contains B200.
_FABRICS = (
    ("GB200", NvLinkFabric(18, 680)),
    ("B200", NvLinkFabric(18, 680)),
    ("H200", NvLinkFabric(18, 365)),
    ("H100", NvLinkFabric(18, 365)),
    ("H800", NvLinkFabric(8, 165)),
    ("A100", NvLinkFabric(12, 230)),
)
_WITHOUT_NVSWITCH = re.compile(r"PCIE|NVL(?!36|72)|GH200|RTX")
"""NVL is a bridged pair of cards, and NVL72 a switched rack."""


def nvlink_fabric(model: str | None) -> NvLinkFabric | None:
    """None for a model that is unknown or has no switched NVLink: such nodes are judged by their peers."""
    name = (model or "").upper()
    if _WITHOUT_NVSWITCH.search(name):
        return None
    return next((fabric for word, fabric in _FABRICS if word in name), None)
