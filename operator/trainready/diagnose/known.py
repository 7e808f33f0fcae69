"""What the hints, or other files from the same place, tell of the hardware."""

from pathlib import PurePath

from trainready.diagnose.format import Context
from trainready.diagnose.machines import outputs
from trainready.diagnose.nodes import compute_rate


def link_gbps(context: Context, path: str, device: str | None = None) -> float | None:
    """The rate of the compute NICs, or of one device, if the port lists beside `path` agree on it."""
    if context.hints.link_gbps:
        return context.hints.link_gbps
    folder = PurePath(path).parent
    lists = [
        d for d in context.documents if d.kind in ("ibstat", "sysfs") and PurePath(d.path).parent == folder
    ]
    rates = {compute_rate([output], device) for output in outputs(lists)} - {None}
    return rates.pop() if len(rates) == 1 else None
