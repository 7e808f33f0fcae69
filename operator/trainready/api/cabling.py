"""What a report says about the leaf switches that its node is cabled to."""

from trainready.findings import Model


class Cabling(Model):
    """The node's place in the fabric, as its ports tell it. `trainready explain` lists the cables."""

    block: str | None = None
    """The block that follows from the cables. A block label takes precedence."""
    switches: str
    """A hash of each rail's switches. Nodes that are cabled alike have the same."""
