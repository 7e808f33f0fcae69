"""The leaf switches that a node's compute NICs are cabled to."""

from trainready.findings import Model, Text


class Leaf(Model):
    """The switch at the other end of one cable."""

    rail: int
    """The NIC's rail."""
    plane: int | None = None
    """The NIC's port, if it has one for each plane."""
    id: Text
    """The switch's GUID or LLDP chassis ID."""
    name: Text | None = None
    """The name that the switch gives itself."""


class Cabling(Model):
    """The node's leaf switches, as its ports name them."""

    block: str | None = None
    """The block that follows from the cables. A block label takes precedence."""
    leaves: tuple[Leaf, ...] = ()
    """One for each cable whose switch is known."""
