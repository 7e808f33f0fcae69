"""What the drivers write to one boot's kernel log, in the words of their source."""

from collections.abc import Iterator

from trainready.sim.hardware.faults import Hardware
from trainready.sim.hardware.fleet import RECOVERY_XID, Fault
from trainready.sim.hardware.parts import Gpu, Nic

Record = tuple[int, float, str]
"""A priority, the seconds since boot, and the text."""

_XIDS = {
    13: "Graphics SM Warp Exception on (GPC 2, TPC 1, SM 0): Out Of Range Address",
    31: "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS faulted @ 0x7f2c_00000000",
    43: "Ch 00000008",
    46: "GPU stopped processing",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer",
    74: "NVLink: fatal error detected on link 4",
    79: "GPU has fallen off the bus.",
    119: "Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL)",
    136: "Link Training Failed",
    151: "Key rotation Error",
    155: "NVLINK: SW Defined Error",
    156: "Resource Retirement Event",
    158: "GPU Fatal Timeout",
}
_RECOVERY_ACTIONS = ("None", "GPU Reset Required", "Node Reboot Required", "Drain P2P", "Drain and Reset")
_FIRMWARE_ERRORS = {
    "timeout": (
        "wait_func:1189:(pid 72061): ACCESS_REG(0x805) timeout. Will cause a leak of a command resource",
    ),
    "heartbeat": ("poll_health:825:(pid 0): device's health compromised - reached miss count",),
    "fatal": (
        "poll_health:812:(pid 0): Fatal error 5 detected",
        "print_health_info:423:(pid 0): synd 0x8: unrecoverable hardware error",
    ),
    "heat": (
        "poll_health:825:(pid 0): device's health compromised - reached miss count",
        "print_health_info:423:(pid 0): Health issue observed, High temperature, severity(2) CRITICAL:",
    ),
}


def _xid_text(gpu: Gpu, code: int) -> str:
    if code == RECOVERY_XID:
        change = (int(not gpu.recovery_action), gpu.recovery_action)
        before, after = (f"{action:#x} ({_RECOVERY_ACTIONS[action]})" for action in change)
        return f"GPU recovery action changed from {before} to {after}"
    process = "pid='<unknown>', name=<unknown>" if code == 79 else "pid=48213, name=python3"
    return f"{process}, {_XIDS.get(code, 'Ch 00000010')}"


def _sxid(fault: Fault) -> Iterator[str]:
    code = fault.code if "code" in fault.model_fields_set else 20034 if fault.fatal else 12028
    said = (
        "Fatal, Link 48 LTSSM Fault Up" if fault.fatal else "Non-fatal, Link 32 egress non-posted PRIV error"
    )
    for text in (said, f"Severity {fault.fatal:d} Engine instance 48 Sub-engine instance 00"):
        yield f"nvidia-nvswitch1: SXid (PCI:0000:85:00.1): {code:05d}, {text}"


def _of_nic(nic: Nic) -> Iterator[str]:
    texts = _FIRMWARE_ERRORS[nic.firmware_error] if nic.firmware_error else ()
    recovery = ["mlx5_health_try_recover:355:(pid 9): health recovery succeeded"] * nic.recovered
    return (f"mlx5_core {nic.slot.address}: {text}" for text in (*texts, *recovery))


def _messages(hardware: Hardware) -> Iterator[tuple[object, str]]:
    """Each message that the faults cause, with the fault that it stands for."""
    for gpu in hardware.gpus:
        for code in gpu.xids:
            yield (gpu.index, code), f"NVRM: Xid (PCI:{gpu.slot.card}): {code}, {_xid_text(gpu, code)}"
        if gpu.off_bus:
            lines = (
                f"The NVIDIA GPU {gpu.slot.address}",
                f"(PCI ID: 10de:{hardware.profile.chip.device_id:04x}) installed in this system has",
                "fallen off the bus and is not responding to commands.",
            )
            yield (gpu.index, "off the bus"), "\\x0a".join(f"NVRM: {line}" for line in lines)
    for fault in hardware.sxids:
        yield from ((("sxid", fault.code, fault.fatal), text) for text in _sxid(fault))
    for nic in hardware.nics:
        yield from (((nic.name, nic.firmware_error), text) for text in _of_nic(nic) if not nic.physical)


def logged_faults(hardware: Hardware) -> set[object]:
    return {fault for fault, _ in _messages(hardware)}


class KernelLog:
    def __init__(self, driver: str) -> None:
        self._records: list[Record] = [
            (5, 0.0, "Linux version 6.8.0-60-generic (buildd@lcy02) #63-Ubuntu SMP PREEMPT_DYNAMIC"),
            (4, 21.4, f"NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  {driver}"),
            (6, 48.9, "nvidia-nvswitch0: open (major=510)"),
        ]
        self._oldest = 0
        self._said: set[str] = set()

    def follow(self, hardware: Hardware, uptime: float) -> None:
        """Log what is new. A message stays when its fault goes."""
        texts = [text for _, text in _messages(hardware)]
        new = (text for text in texts if text not in self._said)
        self._records += ((4, uptime + position / 1e5, text) for position, text in enumerate(new))
        self._said = set(texts)

    def wrap(self, uptime: float) -> None:
        """Overwrite every record, as a chatty driver does."""
        self._oldest = len(self._records)
        self._records.append((6, uptime, "cali0c4a2f7e1b3: renamed from tmp51d0a"))

    def records(self) -> list[tuple[int, Record]]:
        """Those that are left, with their sequence numbers."""
        return list(enumerate(self._records))[self._oldest :]
