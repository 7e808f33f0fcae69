"""Which physical parts a node is made of, as their makers number them."""

import re
from collections.abc import Iterator
from typing import TypeVar

from trainready.facts.host import MAX_GONE, Gpu, HostFacts, Nic, Part

D = TypeVar("D", Gpu, Nic)

# What firmware holds where nobody wrote a number. Many machines have the same one.
_PLACEHOLDER = re.compile(
    r"n/?a|none|null|unknown|empty|not .*|to be filled.*|default string|.*serial number.*|0?1234567(89?0?)?"
    r"|03000200-0400-0500-0006-000700080009|(0x|gpu-)?([0 :.-]*|[f:-]*|[x-]*)|.*\?.*",
    re.IGNORECASE,
)


def identifier(text: str | None) -> str | None:
    """A serial number, UUID or GUID, unless the text only stands in for one."""
    text = (text or "").strip()
    return text if text.isprintable() and not _PLACEHOLDER.fullmatch(text) else None


def _part(device: Gpu | Nic) -> Part:
    if isinstance(device, Gpu):
        return Part(kind="GPU", address=device.address, id=device.uuid, serial=device.serial)
    return Part(kind="NIC", address=device.address, id=device.guid, serial=device.serial, name=device.name)


def _present(host: HostFacts) -> Iterator[Part]:
    yield from map(_part, host.gpus)
    yield from map(_part, host.nics or ())


def gpu_uuids(host: HostFacts) -> frozenset[str]:
    """The UUIDs of the machine's GPUs, with those that it has lost."""
    return frozenset(part.id for part in (*_present(host), *host.gone) if part.kind == "GPU" and part.id)


def _is_another_machine(host: HostFacts, earlier: HostFacts) -> bool:
    if host.serial and earlier.serial and host.serial != earlier.serial:
        return True
    now, then = gpu_uuids(host), gpu_uuids(earlier)
    return bool(now and then) and now.isdisjoint(then)


def with_known_parts(host: HostFacts, earlier: HostFacts) -> HostFacts:
    """The facts with the numbers of parts that no longer answer, which are those that a ticket is about."""
    if _is_another_machine(host, earlier):
        return host
    present = list(_present(host))
    answering = {part.id for part in present if part.id}
    known: dict[tuple[str, str | None], Part] = {
        (p.kind, p.address): p for p in (*earlier.gone, *_present(earlier)) if p.id and p.address
    }

    def named(device: D, kind: str, field: str) -> D:
        old, own = known.get((kind, device.address)), getattr(device, field)
        if old is None or (own != old.id if own else old.id in answering):
            return device
        return device.replace(**{field: old.id}, serial=device.serial or old.serial)

    places: set[tuple[str, str | None]] = {(part.kind, part.address) for part in present}
    # A NIC that a pod has taken along is out of sight, and not gone.
    places |= {("NIC", address) for address in host.unseen_nics}
    fewer = {"GPU": host.most_gpus > 0, "NIC": host.most_nics > 0 and host.nics is not None}
    gone = (
        p for place, p in known.items() if fewer[p.kind] and place not in places and p.id not in answering
    )
    return host.replace(
        serial=host.serial or earlier.serial,
        gpus=tuple(named(gpu, "GPU", "uuid") for gpu in host.gpus),
        nics=host.nics and tuple(named(nic, "NIC", "guid") for nic in host.nics),
        gone=tuple(gone)[:MAX_GONE],
    )
