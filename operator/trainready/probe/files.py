"""Reads in which every failure means "not known"."""

import re
from dataclasses import dataclass

from trainready.probe.machine import Machine


@dataclass(frozen=True)
class Files:
    """The machine's files below `root`."""

    machine: Machine
    root: str = ""

    def raw(self, path: str) -> bytes | None:
        try:
            return self.machine.read(self.root + path)
        except OSError:
            return None

    def text(self, path: str) -> str | None:
        return (self.raw(path) or b"").decode(errors="replace").strip() or None

    def match(self, path: str, pattern: str) -> str | None:
        """The first group of the pattern's first match."""
        found = re.search(pattern, self.text(path) or "", re.MULTILINE | re.ASCII)
        return found[1] if found else None

    def count(self, path: str) -> int | None:
        """A number that is not negative. The kernel writes -1 or `N/A` for one that it does not know."""
        text = self.text(path) or ""
        return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None

    def names(self, path: str) -> list[str] | None:
        try:
            return sorted(self.machine.list(self.root + path))
        except OSError:
            return None

    def resolve(self, path: str) -> str | None:
        try:
            return self.machine.resolve(self.root + path)
        except OSError:
            return None


def rises(before: dict[str, int], after: dict[str, int]) -> dict[str, int]:
    return {name: value - before[name] for name, value in after.items() if value > before.get(name, value)}
