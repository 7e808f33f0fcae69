"""A profile with faults applied. Nodes in the same state share one `Hardware`."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from trainready.sim.fleet import Fault, Policy, misfit
from trainready.sim.profiles import PROFILES, Gpu, Nic, Profile, on_cpu


@dataclass(frozen=True, eq=False)
class Hardware:
    profile: Profile
    gpus: tuple[Gpu, ...]
    nics: tuple[Nic, ...]
    nvlink_factor: float = 1
    verbs: bool = True
    gdr: bool = True
    acs: bool = False
    iommu: bool = False
    hang_chance: float = 0
    pause_storm: bool = False
    quiet_when_idle: bool = False
    """Error and pause counters rise only under load."""
    uplink_factor: float = 1
    collisions: tuple[float, float] | None = None
    """The factor and the chance of flows colliding on the way out of the block."""
    topology_policy: Policy = "best-effort"
    topology_scope: str = "container"
    cpu_policy: str = "static"
    pulls: bool = True
    garbles: bool = False

    @cached_property
    def offered(self) -> tuple[Nic, ...]:
        """The NICs that pods can ask for: the compute NICs, or under SR-IOV their virtual functions."""
        sriov = self.profile.attachment is not None
        return tuple(nic for nic in self.nics if nic.rail is not None and bool(nic.physical) == sriov)


@lru_cache(maxsize=1024)
def build(name: str, faults: tuple[Fault, ...] = ()) -> Hardware:
    profile = PROFILES[name]
    hardware = Hardware(profile, profile.gpus, profile.nics)
    for fault in faults:
        if not misfit(fault, name):
            hardware = _apply(hardware, fault)
            if fault.load_only:
                hardware = replace(hardware, quiet_when_idle=True)
    return hardware


def _apply(hardware: Hardware, fault: Fault) -> Hardware:
    profile, rail = hardware.profile, fault.rail or 0
    chance = 1.0 if fault.chance is None else fault.chance
    every_rail = range(len(profile.rails))
    given_or_every_rail = every_rail if fault.rail is None else (rail,)

    def gpu(**changes: Any) -> Hardware:
        gpus = tuple(replace(g, **changes) if g.index == fault.gpu else g for g in hardware.gpus)
        return replace(hardware, gpus=gpus)

    def nics(rails: range | tuple[int] = (rail,), **changes: Any) -> Hardware:
        changed = (replace(n, **changes) if n.rail in rails else n for n in hardware.nics)
        return replace(hardware, nics=tuple(changed))

    def slowed(rails: range | tuple[int]) -> Hardware:
        added = (fault.factor or 0.5, chance)
        changed = (
            replace(n, slowdowns=(*n.slowdowns, added)) if n.rail in rails else n for n in hardware.nics
        )
        return replace(hardware, nics=tuple(changed))

    match fault.kind:
        case "gpu-missing":
            return replace(hardware, gpus=tuple(g for g in hardware.gpus if g.index != fault.gpu))
        case "xid":
            earlier = [code for g in hardware.gpus if g.index == fault.gpu for code in g.xids]
            return gpu(xids=(*earlier, fault.code))
        case "gpu-throttled":
            return gpu(throttled=True)
        case "nvlink-down":
            return gpu(links_down=2)
        case "nvlink-errors":
            return gpu(link_errors=True)
        case "nvlink-slow":
            return replace(hardware, nvlink_factor=fault.factor or 0.5)
        case "pcie-narrow":
            return nics(narrow=True)
        case "nic-missing":
            return replace(hardware, nics=tuple(n for n in hardware.nics if n.rail != rail))
        case "link-down" | "rail-down":
            return nics(up=False)
        case "link-speed":
            return nics(gbps=fault.gbps or profile.rails[rail].gbps // 2)
        case "link-errors":
            return nics(errors=True)
        case "dcqcn-off":
            return nics(given_or_every_rail, dcqcn=False)
        case "old-firmware":
            return nics(given_or_every_rail, old_firmware=True)
        case "plugin-short":
            return nics(injected=False)
        case "gid-missing":
            return nics(has_address=False)
        case "nic-far":
            served = profile.rails[rail].gpu
            return replace(
                hardware, nics=tuple(_moved(n, profile) if n.gpu == served else n for n in hardware.nics)
            )
        case "topology-policy":
            return replace(
                hardware,
                topology_policy=fault.policy,
                topology_scope=fault.scope,
                cpu_policy=fault.cpu_policy,
            )
        case "no-verbs":
            return replace(hardware, verbs=False)
        case "gdr-off":
            return replace(hardware, gdr=False)
        case "acs-on":
            return replace(hardware, acs=not profile.virtual)  # A VM has it on already, and needs it.
        case "iommu-on":
            return replace(hardware, iommu=True)
        case "nic-slow" | "rail-slow":
            return slowed((rail,))
        case "nccl-hang":
            return replace(hardware, hang_chance=chance)
        case "pull-fails":
            return replace(hardware, pulls=False)
        case "probe-garbled":
            return replace(hardware, garbles=True)
        case "uplink-slow":
            return replace(hardware, uplink_factor=fault.factor or 0.4)
        case "pause-storm":
            return replace(slowed(every_rail), pause_storm=True)
        case "ecmp-collision":
            return replace(
                hardware, collisions=(fault.factor or 0.6, 0.6 if fault.chance is None else chance)
            )
    raise AssertionError(fault.kind)


def _moved(nic: Nic, profile: Profile) -> Nic:
    """Onto a root port of the other socket. The address stays, since it is what numbers the rail."""
    if nic.far:
        return nic
    numa = (nic.slot.numa + profile.numa_nodes // 2) % profile.numa_nodes
    slot = replace(nic.slot, numa=numa)
    if slot.bridges:
        port = on_cpu(0xE0 + (nic.rail or 0), numa)
        slot = replace(slot, root=port.root, bridges=port.bridges)
    return replace(nic, slot=slot, far=True)
