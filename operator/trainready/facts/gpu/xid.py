"""The GPU driver's error reports in the kernel log, and whose fault each one is."""

import re

from trainready.facts.bounded import Amount, Count, Name
from trainready.facts.pci import pci_address
from trainready.findings import Model, RepairAction

HARDWARE = {
    46: "the GPU stopped processing after a timeout",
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
    136: "link training failed",
    140: "unrecovered ECC error",
    143: "GPU initialisation failed",
    151: "key rotation error",
    155: "NVLink software-defined error",
    156: "resource retirement event",
    158: "GPU fatal timeout",
}
APPLICATION = {
    13: "graphics engine exception",
    31: "GPU memory page fault",
    32: "invalid push buffer stream",
    43: "the GPU stopped processing",
    69: "graphics engine class error",
}
RECOVERY_XID = 154
"""Says that the driver's recovery action has changed, which may be back to none."""
GPU_RESET = 1
# By NVML's number. The others ask for nothing that a node could do by itself.
RESETS = {
    GPU_RESET: "a GPU reset",
    2: "a reboot",
    4: "a drain and a GPU reset",
    6: "a bus reset",
    7: "a reboot of the system",
}
_REBOOTS = (2, 7)
# The immediate action in NVIDIA's Xid catalog. For every other hardware XID it is a GPU reset.
_BEYOND_A_RESET = {54: RepairAction.INSPECT, 79: RepairAction.REBOOT, 151: RepairAction.REBOOT}
_NEW_ACTION = re.compile(r"\bto 0x([0-9a-fA-F]{1,4})\b")
_NVLINK5 = range(144, 151)
_LINE = re.compile(r"\b(S?)Xid \((?:PCI:)?([0-9A-Fa-f:.]+)\): (\d{1,6})\b(.*)")


def asked_by_driver(recovery_action: int | None) -> RepairAction:
    """What one of the driver's RESETS is as a repair."""
    return RepairAction.REBOOT if recovery_action in _REBOOTS else RepairAction.RESET_GPU


class Xid(Model):
    code: Count
    address: Name | None = None
    seconds: Amount | None = None
    """When it was last logged, since boot."""
    fatal: bool = False
    """The text says so. It matters for NVLink 5 and NVSwitch errors, whose codes do not tell."""
    nvswitch: bool = False
    action: Count | None = None
    """The recovery action that XID 154 changed to."""

    @property
    def announces_action(self) -> bool:
        return self.code == RECOVERY_XID and not self.nvswitch

    @property
    def hardware(self) -> bool:
        if self.announces_action:
            return self.action in RESETS
        return self.fatal if self.nvswitch or self.code in _NVLINK5 else self.code in HARDWARE

    @property
    def application(self) -> bool:
        return not self.nvswitch and self.code in APPLICATION

    @property
    def repair(self) -> RepairAction:
        """What ends a hardware error. An NVSwitch is reset only together with all GPUs, so by a reboot."""
        if self.nvswitch:
            return RepairAction.REBOOT
        if self.announces_action:
            return asked_by_driver(self.action)
        return _BEYOND_A_RESET.get(self.code, RepairAction.RESET_GPU)

    def __str__(self) -> str:
        if self.nvswitch:
            return f"SXID {self.code} (NVSwitch error)"
        if self.announces_action:
            return f"XID {self.code} (the driver asks for {RESETS.get(self.action or 0, 'no reset')})"
        return f"XID {self.code} ({(HARDWARE | APPLICATION).get(self.code, 'NVLink error')})"


def parse_xid(line: str, seconds: float | None = None) -> Xid | None:
    match = _LINE.search(line)
    if not match:
        return None
    action = _NEW_ACTION.search(match[4]) if int(match[3]) == RECOVERY_XID else None
    return Xid(
        code=int(match[3]),
        address=pci_address(match[2]),
        seconds=seconds,
        fatal=re.search(r"(?<![-\w])Fatal\b", match[4]) is not None,
        nvswitch=bool(match[1]),
        action=int(action[1], 16) if action else None,
    )


def condense(xids: list[Xid], limit: int) -> tuple[Xid, ...]:
    """The last report of each kind on each device. Noise from applications never displaces a fault."""
    telling = (xid for xid in xids if xid.hardware or xid.application or xid.announces_action)
    last = {(xid.code, xid.address): xid for xid in telling}
    # XID 154 follows the error that says what happened.
    return tuple(
        sorted(last.values(), key=lambda x: (not x.hardware, x.application, x.announces_action))[:limit]
    )
