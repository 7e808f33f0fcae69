"""The NIC that carries far less of a running job's traffic than its fellows.

Nodes are probed at different moments, and the stages of a pipeline send different amounts. So rates are
compared only within a node, and then that pattern is compared with the job's other nodes. The ranks of a job
wait for each other, so a NIC that is merely slow carries as many bytes as the rest, and is not found here.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median

from trainready.api.report import ReportStatus, Traffic
from trainready.api.units import Time
from trainready.facts.host import HostFacts
from trainready.facts.network.layout import Layout
from trainready.facts.workload.members import Placement
from trainready.findings import Model

BUSY_MBPS = 1000
"""Less than this on a rail is chatter, or a job between two bursts."""
# With fewer rails, the first or last stage of a pipeline looks like a node with one idle NIC.
FEWEST_RAILS = 4
USED_SHARE = 0.1
"""A rail is in use from this share of its node's busiest."""
LOW_SHARE, EVEN_SHARE = 0.6, 0.8
"""Shares of the node's median rail: under the first a rail is low, and from the second it is as the rest."""
AGREEING = 0.75
"""The share of the job's other nodes on which the rail must be as the rest."""
_MOST_MBPS = 2**31 - 1


class OddRail(Model):
    node: str
    rail: int
    nic: str | None
    gbps: float
    usual_gbps: float
    """What the node's median rail carried at the same time."""
    peers: int
    """The job's other nodes on which this rail carries as much as the rest."""
    time: Time

    @property
    def message(self) -> str:
        nic = f"{self.nic} on rail {self.rail}" if self.nic else f"Rail {self.rail}"
        peers = "another node" if self.peers == 1 else f"{self.peers} other nodes"
        return (
            f"{nic} carried {self.gbps:.0f}Gb/s while the node's other rails carried "
            f"{self.usual_gbps:.0f}Gb/s; on {peers} of the job, this rail keeps up"
        )


def traffic_of(host: HostFacts, layout: Layout, time: Time) -> Traffic | None:
    """What the compute NICs carried in the probe's window, or None if they were idle or cannot be read."""
    carried = {nic.name: nic.carried_bytes for nic in host.nics or ()}
    counts = [carried.get(rail.device or "") for rail in layout.rails]
    rates = [
        count * 8e-6 / host.window_seconds for count in counts if count is not None and host.window_seconds
    ]
    if len(rates) < len(counts) or max(rates, default=0) < BUSY_MBPS:
        return None
    all_busy = bool(host.gpus) and all(gpu.busy for gpu in host.gpus)
    return Traffic(
        time=time, mbps=tuple(min(round(rate), _MOST_MBPS) for rate in rates), all_gpus_busy=all_busy
    )


def job_traffic(placement: Placement, reports: Mapping[str, ReportStatus]) -> dict[str, Traffic]:
    """The readings that show this job's traffic: taken since it started, on nodes whose every GPU it has."""
    readings: dict[str, Traffic] = {}
    for name, gpus in placement.gpus.items():
        if (report := reports.get(name)) and (traffic := report.traffic) and traffic.time >= placement.since:
            whole = traffic.all_gpus_busy if gpus is None else gpus >= (report.gpus or 0)
            readings |= {name: traffic} if whole else {}
    return readings


def _used(rates: tuple[int, ...]) -> list[int]:
    least = max(BUSY_MBPS, max(rates) * USED_SHARE)
    return [rail for rail, rate in enumerate(rates) if rate >= least]


def _levels(readings: Mapping[str, Traffic]) -> tuple[list[int], dict[str, float]]:
    """The rails that the job uses, and the median rate of those on each node that uses most of them."""
    used = {name: _used(traffic.mbps) for name, traffic in readings.items()}
    spread = [rails for rails in used.values() if len(rails) >= FEWEST_RAILS - 1]
    users = Counter(rail for rails in spread for rail in rails)
    rails = sorted(rail for rail, count in users.items() if 2 * count >= len(spread))
    if len(rails) < FEWEST_RAILS:
        return [], {}
    levels = {name: median(traffic.mbps[rail] for rail in rails) for name, traffic in readings.items()}
    return rails, {name: level for name, level in levels.items() if level >= BUSY_MBPS}


def _comparable(readings: Mapping[str, Traffic]) -> Iterator[tuple[list[int], dict[str, float]]]:
    for count in {len(traffic.mbps) for traffic in readings.values()}:
        rails, levels = _levels({name: one for name, one in readings.items() if len(one.mbps) == count})
        if len(levels) > 1:
            yield rails, levels


def compared_nodes(readings: Mapping[str, Traffic]) -> int:
    """How many nodes carried traffic on enough rails for an odd one to show."""
    return sum(len(levels) for _, levels in _comparable(readings))


def odd_rails(readings: Mapping[str, Traffic], reports: Mapping[str, ReportStatus]) -> Iterator[OddRail]:
    for rails, levels in _comparable(readings):
        shares = {name: {r: readings[name].mbps[r] / level for r in rails} for name, level in levels.items()}
        keeping_up = Counter(r for one in shares.values() for r, share in one.items() if share >= EVEN_SHARE)
        for name, own in shares.items():
            uneven = [rail for rail, share in own.items() if share < EVEN_SHARE]
            # A node with many uneven rails has uneven work, as under a mixture of experts.
            for rail in uneven if len(uneven) <= len(rails) // FEWEST_RAILS else ():
                if own[rail] < LOW_SHARE and keeping_up[rail] >= AGREEING * (len(shares) - 1):
                    yield OddRail(
                        node=name,
                        rail=rail,
                        nic=next((one.nic for one in reports[name].gpu_nic_map if one.rail == rail), None),
                        gbps=readings[name].mbps[rail] / 1000,
                        usual_gbps=levels[name] / 1000,
                        peers=keeping_up[rail],
                        time=readings[name].time,
                    )
