"""What a training pod sends through each of its NICs."""

import math

from trainready.sim.hardware.admitted import AdmittedContainer
from trainready.sim.hardware.faults import Hardware
from trainready.sim.hardware.parts import Nic

TRAFFIC = "sim.trainready.io/traffic"
"""A pod's annotation: `idle` for a job that hangs, or `independent` for ranks that do not wait."""
SENDING = 0.25
"""The share of a training step in which the NICs send. The rest is computation."""


def _best_gbps(nic: Nic) -> float:
    """The NIC's rate over time, with its slowdowns."""
    return nic.gbps * len(nic.live_ports) * math.prod(1 - chance * (1 - by) for by, chance in nic.slowdowns)


def carried(container: AdmittedContainer, hardware: Hardware) -> dict[int, float]:
    """The Gb/s on each rail that the pod has. A collective splits evenly, so the slowest sets the pace."""
    pattern = container.pod["metadata"].get("annotations", {}).get(TRAFFIC)
    nics = (nic for nic in container.nics_on(hardware) if nic.up and pattern != "idle")
    rates = {nic.rail: _best_gbps(nic) * SENDING for nic in nics if nic.rail is not None}
    return rates if pattern == "independent" else dict.fromkeys(rates, min(rates.values(), default=0))
