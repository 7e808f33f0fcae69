"""How much data a NIC has carried."""

from trainready.facts.host import Nic
from trainready.probe.files import Files
from trainready.probe.rdma import CLASS

# InfiniBand's counters, which RoCE has too, count words of four bytes.
_IN_WORDS = ("counters/port_xmit_data", "counters/port_rcv_data")
_IN_BYTES = ("hw_counters/tx_bytes", "hw_counters/rx_bytes")
_STUCK = 2**32 - 1
"""Where a card without 64-bit counters stops counting."""


def read_bytes(files: Files, nic: Nic) -> int | None:
    """The mean of the bytes sent and received so far, over all of its ports."""
    if nic.manages_nvswitch:
        return None  # Each read of its counters fails, and adds a line to the kernel log.
    names, unit = (_IN_BYTES, 1) if nic.link_layer == "EFA" else (_IN_WORDS, 4)
    counts = [files.count(f"{CLASS}/{nic.name}/ports/{port}/{name}") for port in nic.ports for name in names]
    return None if None in counts or _STUCK in counts else sum(filter(None, counts)) * unit // 2


def carried(before: int | None, after: int | None) -> int | None:
    """The bytes between two readings. None if one failed, or the counters were reset between them."""
    return None if before is None or after is None or not 0 <= after - before < 2**64 else after - before
