"""What a node's watcher prints each time that it has seen a change."""

from typing import Literal

from pydantic import Field

from trainready.facts.bounded import MAX_NICS, Amount, Count, Name
from trainready.facts.host import HostFacts
from trainready.findings import Model

FLAP_SECONDS = 12 * 3600
"""How long a flap is remembered."""
ERROR_SECONDS = 3600
"""The time over which a link's errors are added up."""
MAX_RISES = 4 * MAX_NICS
FLAP = "flap"


class Rise(Model):
    """A link went down, or one of its error counters used up an hour's allowance."""

    nic: Name
    """The NIC's key."""
    counter: Name
    """The counter's name, or FLAP."""
    amount: Count
    seconds: Amount = 0
    """How long the counter took for that."""
    time: Amount
    """When it was seen, in Unix time."""


class WatchFacts(Model):
    probe: Literal["watch"]
    changed: Amount | None = None
    """When it saw the change, in Unix time. It is unset in the facts that it prints as it starts."""
    host: HostFacts
    """The node as it is now, read without the GPU driver and the kubelet."""
    rises: tuple[Rise, ...] = Field(default=(), max_length=MAX_RISES)
    moving: tuple[Name, ...] = Field(default=(), max_length=MAX_NICS)
    """The NICs whose interface has just moved into or out of a pod. Their links may be down for a moment."""
