"""The GPU driver's error reports in the kernel log, and whose fault each one is."""

import re

from trainready.facts.bounded import Amount, Count, Name
from trainready.facts.pci import pci_address
from trainready.findings import Model

HARDWARE = {
    48: "double-bit ECC error",
    54: "auxiliary power is not connected",
    62: "internal micro-controller halt",
    64: "row remapping failed",
    74: "NVLink error",
    79: "the GPU has fallen off the bus",
    95: "uncontained ECC error",
    109: "context switch timeout",
    110: "security fault",
    119: "GSP RPC timeout",
    120: "GSP error",
    140: "unrecovered ECC error",
    143: "GPU initialisation failed",
}
APPLICATION = {
    13: "graphics engine exception",
    31: "GPU memory page fault",
    32: "invalid push buffer stream",
    43: "the GPU stopped processing",
    69: "graphics engine class error",
}
_NVLINK5 = range(144, 151)
_LINE = re.compile(r"\b(S?)Xid \((?:PCI:)?([0-9A-Fa-f:.]+)\): (\d{1,6})\b(.*)")


class Xid(Model):
    code: Count
    address: Name | None = None
    seconds: Amount | None = None
    """When it was last logged, since boot."""
    fatal: bool = False
    """The text says so. It matters for NVLink 5 and NVSwitch errors, whose codes do not tell."""
    nvswitch: bool = False

    @property
    def hardware(self) -> bool:
        return self.fatal if self.nvswitch or self.code in _NVLINK5 else self.code in HARDWARE

    @property
    def application(self) -> bool:
        return not self.nvswitch and self.code in APPLICATION

    def __str__(self) -> str:
        if self.nvswitch:
            return f"SXID {self.code} (NVSwitch error)"
        return f"XID {self.code} ({(HARDWARE | APPLICATION).get(self.code, 'NVLink error')})"


def parse_xid(line: str, seconds: float | None = None) -> Xid | None:
    match = _LINE.search(line)
    if not match:
        return None
    return Xid(
        code=int(match[3]),
        address=pci_address(match[2]),
        seconds=seconds,
        fatal=re.search(r"(?<![-\w])Fatal\b", match[4]) is not None,
        nvswitch=bool(match[1]),
    )


def condense(xids: list[Xid], limit: int) -> tuple[Xid, ...]:
    """The last report of each kind on each device. Noise from applications never displaces a fault."""
    last = {(xid.code, xid.address): xid for xid in xids if xid.hardware or xid.application}
    return tuple(sorted(last.values(), key=lambda xid: not xid.hardware)[:limit])
