"""The GPU driver's error reports in the kernel log, and whose fault each one is."""

import re
from collections.abc import Iterable

from trainready.facts.bounded import Amount, Count, Name
from trainready.facts.kernel_lines import GpuLine, hardware_line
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
_FORMER_ACTION = re.compile(r"\bfrom 0x([0-9a-fA-F]{1,4})\b")
# An NVSwitch that shuts down for heat does not call that fatal.
_FATAL = re.compile(r"(?<![-\w])Fatal\b|OVERT Threshold")
_NVSWITCH_HEAT = (10004, 10006)
_NVLINK5 = range(144, 151)


def asked_by_driver(recovery_action: int | None) -> RepairAction:
    """What one of the driver's RESETS is as a repair."""
    return RepairAction.REBOOT if recovery_action in _REBOOTS else RepairAction.RESET_GPU


def asks_for_gpu_reset(recovery_action: int | None) -> bool:
    return recovery_action in RESETS and recovery_action not in _REBOOTS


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
    former_action: Count | None = None
    """The one that it changed from."""
    ended: bool = False
    """The GPU has been reset since."""

    @property
    def kind(self) -> tuple[int, str | None, bool, bool]:
        """Only the last report of a kind is kept."""
        return self.code, self.address, self.nvswitch, self.fatal

    @property
    def announces_action(self) -> bool:
        return self.code == RECOVERY_XID and not self.nvswitch

    @property
    def hardware(self) -> bool:
        """Whether it reports a fault that still stands."""
        if self.ended:
            return False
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
            return RepairAction.INSPECT if self.code in _NVSWITCH_HEAT else RepairAction.REBOOT
        if self.announces_action:
            return asked_by_driver(self.action)
        return _BEYOND_A_RESET.get(self.code, RepairAction.RESET_GPU)

    def __str__(self) -> str:
        if self.nvswitch:
            return f"SXID {self.code} (NVSwitch {'overheated' if self.code in _NVSWITCH_HEAT else 'error'})"
        if self.announces_action:
            return f"XID {self.code} (the driver asks for {RESETS.get(self.action or 0, 'no reset')})"
        return f"XID {self.code} ({(HARDWARE | APPLICATION).get(self.code, 'NVLink error')})"


def xid_of(line: GpuLine, seconds: float | None = None) -> Xid:
    def number(pattern: re.Pattern[str]) -> int | None:
        found = pattern.search(line.text) if line.code == RECOVERY_XID else None
        return int(found[1], 16) if found else None

    return Xid(
        code=line.code,
        address=pci_address(line.address),
        seconds=seconds,
        fatal=_FATAL.search(line.text) is not None,
        nvswitch=line.nvswitch,
        action=number(_NEW_ACTION),
        former_action=number(_FORMER_ACTION),
    )


def parse_xid(line: str, seconds: float | None = None) -> Xid | None:
    found = hardware_line(line)
    return xid_of(found, seconds) if isinstance(found, GpuLine) else None


def after_reset(xid: Xid, address: str | None) -> Xid:
    """The XID once the GPU at that address has been reset."""
    ends = xid.hardware and xid.address == address and xid.repair is RepairAction.RESET_GPU
    return xid.replace(ended=True) if ends else xid


class LastXids:
    """The last report of each kind, from reports in the log's order. One report may be added twice."""

    def __init__(self) -> None:
        self.by_kind: dict[object, Xid] = {}

    def add(self, xid: Xid) -> None:
        if xid.announces_action and xid.action == 0 and asks_for_gpu_reset(xid.former_action):
            self.by_kind = {kind: after_reset(old, xid.address) for kind, old in self.by_kind.items()}
        old = self.by_kind.pop(xid.kind, None)
        again = old is not None and old.ended and xid.seconds is not None and old.seconds == xid.seconds
        self.by_kind[xid.kind] = xid.replace(ended=True) if again else xid


def condense(xids: Iterable[Xid], limit: int) -> tuple[Xid, ...]:
    """The last report of each kind on each device. Noise never displaces a fault, or the end of one."""
    last = LastXids()
    for xid in xids:
        if xid.hardware or xid.ended or xid.application or xid.announces_action or xid.nvswitch:
            last.add(xid)

    def order(xid: Xid) -> tuple[bool, ...]:
        # An error in a GPU explains those of the NVSwitches, and XID 154 only follows it.
        return not xid.hardware, not xid.ended, xid.application, xid.nvswitch, xid.announces_action

    return tuple(sorted(last.by_kind.values(), key=order)[:limit])
