"""The least bandwidth that counts as healthy, from the spec, the hardware and like nodes' trials."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from trainready.api.spec import CheckSpec, Collective
from trainready.api.units import gigabytes
from trainready.facts.network.layout import Layout
from trainready.rules.nccl import capacity
from trainready.rules.nccl.capacity import Limit

OF_LINE_RATE = 0.75
OF_ONE_NIC = 0.70
OF_MEDIAN = 0.88
# A NIC at this share of its line rate is just fast enough for a ring that reaches OF_MEDIAN of a healthy one.
OF_ONE_NIC_TO_RELEASE = 0.82
READINGS_FOR_A_MEDIAN = 3
# All-to-all sends most of its data through single NICs, and across rails, so it has a floor of its own.
ALL_TO_ALL_OF_ONE_NIC = 0.4
OF_MEASURED_INSIDE = 0.5
"""A ring reaches at least this much of an all-reduce inside one node, which may use faster algorithms."""
HEADROOM_THAT_HIDES = 1.4
"""With NICs that could carry this many times a healthy ring, one at half speed may not show in it."""
OF_MEASURED_UPLINK = 0.85
"""What oversubscribed uplinks leave to a ring varies with their load."""
SMALL_RING = 8
"""The floors leave room for the latency of a ring of this many nodes."""


@dataclass(frozen=True)
class Floors:
    """GB/s. Zero means that nothing is known to judge by."""

    ring: Mapping[Collective, float]
    node: float
    loopback: float
    rail: float
    """One NIC alone."""
    uplink_share: float
    origins: Mapping[Collective, str]
    """What each ring's floor was derived from, in words."""
    loopback_origin: str
    gpus: int
    each_rail: float = 0
    """Set where every job tries its rails one by one, since a ring would hide a slow one."""
    guess: str | None = None
    """Why the ring's floor is a guess, if it is."""
    of_hardware: float = 0
    """The ring's floor by the hardware alone."""

    def together(self, collective: Collective, *, across_blocks: bool, nodes: int = SMALL_RING) -> float:
        floor = self.ring[collective] * (self.uplink_share if across_blocks else 1)
        if nodes <= SMALL_RING or collective is Collective.ALL_TO_ALL:
            return floor
        wait = capacity.ring_latency(nodes, self.gpus) - capacity.ring_latency(SMALL_RING, self.gpus)
        return floor / (1 + wait * floor / OF_LINE_RATE)


def uplink_share(spec: CheckSpec, measured_percent: int | None) -> float:
    """The factor for the floor of a ring across blocks: as the spec says, or else as was measured."""
    if spec.fabric.uplink_percent == 100 and measured_percent and measured_percent < 100:
        return OF_MEASURED_UPLINK * measured_percent / 100
    return spec.fabric.uplink_percent / 100


def _with_peers(floor: float, readings: Sequence[float]) -> float:
    """The floor, raised by like nodes' median. Readings under it are left out, lest slow nodes count."""
    plausible = [reading for reading in readings if reading >= floor]
    if len(plausible) < READINGS_FOR_A_MEDIAN:
        return floor
    return max(floor, OF_MEDIAN * median(plausible))


def _share(share: float, limit: Limit) -> Limit:
    return Limit(share * limit.rate, f"{share:.0%} of {limit.basis}", limit.guess)


def _of_inside(gpus: int) -> float:
    """The figures for NVLink are those of eight GPUs. Fewer have fewer channels to fill it with."""
    return 0.85 if gpus >= 8 else 0.75 if gpus >= 4 else 0.6


def _inside_floor(limit: Limit, gpus: int, measured: Sequence[float]) -> Limit:
    """Where the hardware is not known, what like nodes measured by themselves may raise that."""
    floor = _share(_of_inside(gpus), limit)
    if limit.may_be_far_more and measured:
        seen = Limit(median(measured), f"the {median(measured):.0f}GB/s measured inside a node", limit.guess)
        return max(floor, _share(OF_MEASURED_INSIDE, seen), key=lambda each: each.rate)
    return floor


def _narrowest(*limits: Limit | None) -> Limit:
    return min(filter(None, limits), key=lambda limit: limit.rate)


def _in_words(floor: Limit) -> str:
    return f"{floor.basis}; a guess, as {floor.guess}" if floor.guess else floor.basis


def derive_floors(
    spec: CheckSpec,
    layout: Layout,
    *,
    gpus: int,
    rails: Iterable[int],
    env: Mapping[str, str] | None = None,
    rings: Iterable[tuple[Collective, float]] = (),
    nodes: Sequence[float] = (),
    slowest_rails: Sequence[float] = (),
) -> Floors:
    """The floors for a test pod with these `gpus`, `rails` and `env`, given like nodes' best readings."""
    indexes = set(rails)
    used = [rail for rail in layout.rails if rail.index in indexes]
    network, inside = capacity.network(layout, gpus, used, env or {}), capacity.inside(layout, gpus)
    between_gpus = inside and _inside_floor(inside, gpus, nodes)
    ring = _narrowest(_share(OF_LINE_RATE, network.ring), between_gpus)
    all_to_all = _narrowest(_share(ALL_TO_ALL_OF_ONE_NIC, network.each_gpu), inside and _share(0.4, inside))
    loopback = _share(OF_ONE_NIC, network.each_gpu)

    readings = defaultdict(list)
    for collective, reading in rings:
        readings[collective].append(reading)
    floors = {collective: _with_peers(ring.rate, readings[collective]) for collective in Collective}
    of_peers = f"{OF_MEDIAN:.0%} of like nodes' median, above {_in_words(ring)}"
    origins = {c: of_peers if floor > ring.rate else _in_words(ring) for c, floor in floors.items()}
    if fixed := spec.thresholds.bus_bandwidth:
        floors = dict.fromkeys(floors, gigabytes(fixed))
        origins = dict.fromkeys(floors, "spec.thresholds.busBandwidth")
    # A group's size decides its all-to-all figure, so peers are no guide to it.
    floors[Collective.ALL_TO_ALL], origins[Collective.ALL_TO_ALL] = all_to_all.rate, _in_words(all_to_all)

    nvlink = capacity.nvlink(layout, gpus)
    node = _with_peers(_of_inside(gpus) * nvlink.rate if nvlink else 0.0, nodes)
    rail = OF_ONE_NIC * network.one_nic
    # NCCL leaves a NIC idle once the PCIe link that it would share is full.
    idle = network.all_nics > 1.01 * network.ring.rate
    hidden = idle or (inside and network.all_nics > HEADROOM_THAT_HIDES * inside.rate)
    return Floors(
        ring=floors,
        node=gigabytes(spec.thresholds.node_bus_bandwidth) if spec.thresholds.node_bus_bandwidth else node,
        loopback=loopback.rate,
        rail=rail,
        uplink_share=spec.fabric.uplink_percent / 100,
        origins=origins,
        loopback_origin=loopback.basis,
        gpus=gpus,
        each_rail=_with_peers(rail, slowest_rails) if hidden else 0,
        of_hardware=0 if ring.guess else ring.rate,
        guess=None if fixed else ring.guess,
    )
