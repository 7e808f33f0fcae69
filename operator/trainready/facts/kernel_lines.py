"""The lines of the kernel log in which the GPU, NVSwitch and NIC drivers report on their hardware.

This module imports only the standard library, so that a process on every node can afford it.
"""

import re
from enum import StrEnum
from typing import NamedTuple

OFF_THE_BUS = 79
"""The XID of a GPU that has fallen off the bus. The driver also says so in lines that have no XID."""
OFF_THE_BUS_AT_START = "NVRM: The NVIDIA GPU "
"""Starts a message of three lines, which /dev/kmsg gives as one record, and dmesg one by one."""


class NicState(StrEnum):
    """What mlx5_core says of a PCI function."""

    COMMAND_TIMEOUT = "CommandTimeout"
    NO_HEARTBEAT = "NoHeartbeat"
    FATAL_ERROR = "FatalError"
    OVERHEATED = "Overheated"
    """The cause that the firmware gives for one of the above."""
    LATE_ANSWER = "LateAnswer"
    """A command that had timed out was answered after all."""
    STARTED = "Started"
    """The driver has brought the function up, for the first time or again."""


class GpuLine(NamedTuple):
    code: int
    address: str
    nvswitch: bool = False
    text: str = ""
    """What follows the code."""


class NicLine(NamedTuple):
    state: NicState
    address: str


_ADDRESS = r"([0-9A-Fa-f:.]{4,15}[0-9A-Fa-f])"
_XID = re.compile(r"\b(S?)Xid \((?:PCI:)?([0-9A-Fa-f:.]+)\): (\d{1,6})\b(.*)")
_FALLEN = re.compile(
    rf"NVRM: GPU (?:at )?(?:PCI:)?{_ADDRESS}:? .{{0,8}}has fallen off the bus"
    rf"|{OFF_THE_BUS_AT_START}{_ADDRESS}.{{0,400}}fallen off the bus"
)
_NIC = re.compile(r"mlx5_core ([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
# From health.c, cmd.c and main.c of Linux's mlx5_core. The misspelling is that of older kernels.
_NIC_STATES = {
    NicState.COMMAND_TIMEOUT: re.compile(r"timeout\. Will cause a leak of a command resource"),
    NicState.NO_HEARTBEAT: re.compile(r"health compromised - reached miss count"),
    NicState.FATAL_ERROR: re.compile(
        r"unrecoverable hardware error|Fatal error \d+ detected|health recovery (?:failed|flow aborted)"
        r"|Driver is in error state"
    ),
    NicState.OVERHEATED: re.compile(r"(?:Health issue observed,|synd 0x\w+:) High temperature"),
    NicState.LATE_ANSWER: re.compile(r"Command completion arrived after timeout"),
    NicState.STARTED: re.compile(r"health (?:recovery succeeded|revovery succeded)|: firmware version: \d"),
}


def hardware_line(line: str) -> GpuLine | NicLine | None:
    """What the line reports, if it matters to a node's health."""
    if "Xid (" in line and (xid := _XID.search(line)):
        return GpuLine(int(xid[3]), xid[2], bool(xid[1]), xid[4])
    if "fallen off" in line and (fallen := _FALLEN.search(line)):
        return GpuLine(OFF_THE_BUS, fallen[1] or fallen[2])
    if "mlx5_core" in line and (nic := _NIC.search(line)):
        return next(
            (NicLine(state, nic[1]) for state, says in _NIC_STATES.items() if says.search(line)), None
        )
    return None
