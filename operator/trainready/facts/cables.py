"""What is at the other end of a node's cables, and which ports need not be asked again."""

from typing import Literal

from pydantic import Field

from trainready.facts.bounded import Count, Counters, Name
from trainready.findings import Model

MAX_CABLES = 64
LLDP_WAIT = 35
"""Seconds after which a port counts as silent. A switch announces itself every 30 by default."""


class Neighbor(Model):
    """A switch's port."""

    id: Name
    """The switch's GUID or LLDP chassis ID, or a Nexus's name. Unmanaged switches all have the same name."""
    name: Name | None = None
    port: Name


class SwitchSide(Model):
    """What a switch says about its end of a link."""

    errors: Counters | None = None
    """The port's error counters that are not zero."""
    limited: Literal["width", "speed"] | None = None
    """What the port is configured to keep below its best."""


class Cable(Model):
    """One link of a NIC: its only one, a plane, or a member of its bond."""

    nic: Name
    address: Name | None = None
    plane: Count | None = None
    member: Name | None = None
    rail: Count | None = None
    """The operator fills it in."""
    neighbor: Neighbor | None = None
    """The last that was seen. It stays while the link is down."""
    down: bool = False
    changes: Count | None = None
    """How often the link had changed when the port was asked. None if it has to be asked again."""
    silent: bool = False
    """Whether it was asked in this boot, and gave no answer."""
    side: SwitchSide | None = None
    """Read only for a bad link."""
    side_silent: bool = False

    @property
    def link(self) -> str | int | None:
        return self.member or self.plane

    @property
    def key(self) -> str:
        return f"{self.address or self.nic}/{self.link or ''}"


class Cables(Model):
    """All that the operator remembers of a node's cables."""

    boot_id: Name | None = None
    cables: tuple[Cable, ...] = Field(default=(), max_length=MAX_CABLES)


class Asked(Model):
    """What the operator tells a probe, which has no memory of its own. Cables go by their keys."""

    boot_id: Name | None = None
    """The boot for which `changes` and the silences hold."""
    changes: dict[str, Count] = Field(default={})
    silent: tuple[str, ...] = ()
    side_silent: tuple[str, ...] = ()
    bad: tuple[str, ...] = ()
    """The NICs whose link has an open finding."""
    patient: bool = False
    """Whether to wait for LLDP beyond the probe's window, which the first probe of a boot always does."""
