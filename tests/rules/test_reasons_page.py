import re
from pathlib import Path

from trainready.findings import REASONS, Reason

PAGE = (Path(__file__).parents[2] / "docs" / "reasons.md").read_text()


def test_every_reason_has_an_entry_with_its_defaults() -> None:
    entries = dict(re.findall(r"^### (\w+)\n\n(.*?)(?=^#)", PAGE, re.MULTILINE | re.DOTALL))
    assert sorted(entries) == sorted(Reason)
    for reason, defaults in REASONS.items():
        assert entries[reason].startswith(f"{defaults.severity}, {defaults.scope}.")
        assert "**Confirm:**" in entries[reason]
        assert "**Fix:**" in entries[reason]
