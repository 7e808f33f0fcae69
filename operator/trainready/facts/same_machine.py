"""Which machine a node is. Its GPUs say so, since a name can be reused and a Node registered again."""

from collections.abc import Collection

from trainready.facts.host import HostFacts
from trainready.facts.identity import gpu_uuids


def gpu_ids(host: HostFacts, known: tuple[str, ...]) -> tuple[str, ...]:
    """The GPUs' UUIDs, or else their serials. A GPU that stops answering stays among the `known` ones."""
    found = gpu_uuids(host) or {gpu.serial for gpu in host.gpus if gpu.serial}
    return known if found.issubset(known) else tuple(sorted(found))


def same_machine(one: Collection[str], other: Collection[str]) -> bool:
    """Whether the two share most of their GPUs. A GPU that moves to another machine takes nothing along."""
    return 2 * len(set(one).intersection(other)) > max(len(one), len(other))


def parts_changed(before: Collection[str], after: Collection[str]) -> bool:
    """Whether a GPU has taken another's place. One that only goes, or comes back, has not."""
    return not (set(before).issubset(after) or set(after).issubset(before))
