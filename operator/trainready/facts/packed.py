"""Probe facts as a report stores them.

They stay packed until a rule needs them: as objects, 5,000 nodes' facts would not fit the operator's memory.
"""

import base64
import zlib
from typing import TypeVar

from trainready.facts.host import HostFacts
from trainready.facts.network.planes import as_nics
from trainready.findings import Model

F = TypeVar("F", bound=Model)

MAX_PACKED_BYTES = 7000
MAX_UNPACKED_BYTES = 1 << 20


def pack(facts: Model) -> str:
    if isinstance(facts, HostFacts):
        facts = facts.replace(cables=None)  # They outlast the probe, so a report stores them by themselves.
    return base64.b64encode(zlib.compress(facts.model_dump_json(exclude_defaults=True).encode())).decode()


def unpack(kind: type[F], packed: str | None) -> F | None:
    """The stored facts, or None if they are damaged. The next probe replaces them."""
    if not packed:
        return None
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(packed), MAX_UNPACKED_BYTES)
        facts = kind.model_validate_json(text)
    except (ValueError, zlib.error):
        return None
    # Commit 0d89f8b stored a NIC for each port.
    if isinstance(facts, HostFacts) and facts.nics:
        return facts.replace(nics=tuple(as_nics(facts.nics)))
    return facts
