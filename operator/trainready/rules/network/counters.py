"""Error and congestion counters. They count from boot, so only their rise means anything."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from trainready.facts.host import Gpu, HostFacts, Nic
from trainready.facts.network.error_limits import LINK_LIMITS, Limit
from trainready.findings import Assessment, Finding, Reason, finding
from trainready.rules.baseline import Baseline
from trainready.rules.common import combined, judged, listed
from trainready.rules.gpu.health import gpu_name, rebooted
from trainready.rules.network.links import present
from trainready.rules.network.rails import Shape

NVLINK_LIMITS = {"recovery": Limit(1), "replay": Limit(100, 3600), "crc": Limit(100, 3600)}

PAUSED_SHARE = 0.1
PAUSES_PER_SECOND = 1000
MARKED_SHARE = 0.05
LEAST_CONGESTION_EVENTS = 1000

_CEILINGS = {"symbol_error": 65535, "port_rcv_errors": 65535}


@dataclass(frozen=True)
class Span:
    """How far the counters rose, for each NIC and GPU by its key, over some time."""

    rises: Mapping[str, Mapping[str, int]]
    seconds: float
    when: str
    watched: bool = True


def _devices(host: HostFacts) -> dict[str, Gpu | Nic]:
    return {_key(gpu): gpu for gpu in host.gpus} | {_key(nic): nic for nic in host.nics or ()}


def _key(device: Gpu | Nic) -> str:
    return device.key if isinstance(device, Nic) else device.address or f"GPU{device.index}"


def window(host: HostFacts) -> Span | None:
    if not host.window_seconds:
        return None
    rises = {key: device.risen for key, device in _devices(host).items()}
    return Span(rises, host.window_seconds, f"in {_duration(host.window_seconds)}")


def between(before: HostFacts, after: HostFacts, *, load: bool) -> Span | None:
    """The counters' rise from one probe to another, or None unless both are surely from one boot."""
    if rebooted(after, before) is not False or before.uptime_seconds is None or after.uptime_seconds is None:
        return None
    seconds = after.uptime_seconds - before.uptime_seconds
    if seconds < 0:
        return None
    then, rises = _devices(before), {}
    for key, device in _devices(after).items():
        old = then.get(key)
        if old is None or (not load and _was_faulty(old, device, before.window_seconds or 0)):
            continue
        shared = device.counters.keys() & old.counters.keys()
        # A counter that fell was reset, as by a reload of the driver.
        rises[key] = {
            n: device.counters[n] - old.counters[n] for n in shared if device.counters[n] >= old.counters[n]
        }
    when = "during the NCCL test" if load else f"in the {_duration(seconds)} since the last probe"
    return Span(rises, max(seconds, 1), when, watched=load)


def _was_faulty(old: Gpu | Nic, new: Gpu | Nic, seconds: float) -> bool:
    """Whether the device had a known fault. Errors from before its repair must not delay the release."""
    if isinstance(old, Nic) and isinstance(new, Nic) and (old.up, old.gbps) != (new.up, new.gbps):
        return True
    if seconds and old.risen.get("rx_pause_duration", 0) / 1e6 >= PAUSED_SHARE * seconds:
        return True
    return bool(_excess(old.risen, LINK_LIMITS | NVLINK_LIMITS, Span({}, seconds, "")))


def _duration(seconds: float) -> str:
    return f"{seconds:.3g}s" if seconds < 120 else f"{seconds / 60:.0f}m"


def _excess(rises: Mapping[str, int], limits: Mapping[str, Limit], span: Span) -> tuple[str, int, int] | None:
    """The first counter that rose too far, with its rise and the least that fails."""
    for name, limit in limits.items():
        least = limit.over(span.seconds, watched=span.watched)
        if rises.get(name, 0) >= least:
            return name, rises[name], least
    return None


def assess_counters(
    host: HostFacts, shape: Shape, baseline: Baseline, spans: list[Span], *, load: Span | None = None
) -> Assessment:
    """Findings from the first span that shows any. Only `load` can rule a failure out."""
    nics = [(rail, nic) for rail, nic in present(shape) if nic.up is not False]
    whole = bool(nics) and len(nics) == len(shape.nics)
    loaded = load.rises if load else {}

    def read(device: Gpu | Nic, *names: str) -> bool:
        rises = loaded.get(_key(device), {})
        # A counter that is stuck at its ceiling proves nothing.
        return any(name in rises and device.counters[name] != _CEILINGS.get(name) for name in names)

    def covered(*names: str) -> bool:
        return whole and all(read(nic, *names) for _, nic in nics)

    lossless = any(nic.link_layer != "Ethernet" for _, nic in nics)
    pauses = [found for span in spans for found in _pauses(nics, span)][:1]
    marks = [] if pauses else [found for span in spans for found in _marks(nics, span)][:1]
    return combined(
        judged(
            Reason.NVLINK_ERRORS,
            _nvlink_errors(host, baseline, spans),
            complete=load is not None
            and bool(host.gpus)
            and all(gpu.nvlinks_up == 0 or read(gpu, *NVLINK_LIMITS) for gpu in host.gpus),
        ),
        judged(
            Reason.LINK_ERRORS,
            _link_errors(nics, spans),
            complete=covered("symbol_error", "rx_pcs_symbol_err_phy", "port_rcv_errors", "rx_drops"),
        ),
        judged(
            Reason.PAUSE_STORM,
            pauses,
            complete=covered("rx_pause_duration", "rx_pause_ctrl_phy")
            or (lossless and covered(*LINK_LIMITS)),
        ),
        judged(Reason.CONGESTION, marks, complete=whole and bool(spans) and all(n.counters for _, n in nics)),
    )


def _rising(
    reason: Reason, name: str, device: Gpu | Nic, limits: Mapping[str, Limit], spans: list[Span]
) -> Finding | None:
    for span in spans:
        if excess := _excess(span.rises.get(_key(device), {}), limits, span):
            counter, rise, least = excess
            counter = f"NVLink {counter} errors" if isinstance(device, Gpu) else counter
            return finding(
                reason,
                f"{name}: {counter} rose by {rise} {span.when}.",
                device=name,
                observed=f"{rise} in {_duration(span.seconds)}",
                expected=f"under {least}" if least > 1 else "none",
            )
    return None


def _link_errors(nics: list[tuple[int, Nic]], spans: list[Span]) -> Iterator[Finding]:
    for rail, nic in nics:
        if found := _rising(Reason.LINK_ERRORS, nic.name, nic, LINK_LIMITS, spans):
            yield found.replace(rail=rail)


def _nvlink_errors(host: HostFacts, baseline: Baseline, spans: list[Span]) -> Iterator[Finding]:
    for gpu in host.gpus:
        name = gpu_name(host, baseline, gpu.address, gpu)
        if found := _rising(Reason.NVLINK_ERRORS, name, gpu, NVLINK_LIMITS, spans):
            yield found


def _pauses(nics: list[tuple[int, Nic]], span: Span) -> Iterator[Finding]:
    """Pauses beyond what PFC needs, by the time spent paused or, failing that, by the number of frames."""
    paused = []
    for rail, nic in nics:
        rises = span.rises.get(nic.key, {})
        if "rx_pause_duration" in nic.counters:
            share = rises.get("rx_pause_duration", 0) / 1e6 / span.seconds
            if share >= PAUSED_SHARE:
                paused.append((share, rail, nic, f"{min(share, 1):.0%} of the time", f"{PAUSED_SHARE:.0%}"))
        elif (frames := rises.get("rx_pause_ctrl_phy", 0) / span.seconds) >= PAUSES_PER_SECOND:
            paused.append(
                (frames, rail, nic, f"{frames:.0f} times a second", f"{PAUSES_PER_SECOND} a second")
            )
    if paused:
        yield _fabric(Reason.PAUSE_STORM, "The switch paused {} up to {} {}.", paused, span)


def _marks(nics: list[tuple[int, Nic]], span: Span) -> Iterator[Finding]:
    marked = []
    for rail, nic in nics:
        rises = span.rises.get(nic.key, {})
        events = max(rises.get("np_ecn_marked_roce_packets", 0), rises.get("rp_cnp_handled", 0))
        packets = rises.get("port_rcv_packets", 0)
        if packets and events >= max(LEAST_CONGESTION_EVENTS, MARKED_SHARE * packets):
            share = min(events / packets, 1)
            marked.append((share, rail, nic, f"{share:.0%} of packets", f"{MARKED_SHARE:.0%}"))
    if marked:
        yield _fabric(Reason.CONGESTION, "ECN marks or CNPs on {} came to {} {}.", marked, span)


def _fabric(reason: Reason, text: str, ports: list[tuple[float, int, Nic, str, str]], span: Span) -> Finding:
    _, rail, worst, observed, limit = max(ports, key=lambda port: port[0])
    return finding(
        reason,
        text.format(listed([port[2].name for port in ports]), observed, span.when),
        device=worst.name,
        rail=rail if len(ports) == 1 else None,
        observed=observed,
        expected=f"under {limit}",
    )
