import re
from pathlib import Path

from trainready.findings import REASONS, Reason, usual_action

PAGE = (Path(__file__).parents[2] / "docs" / "reasons.md").read_text()


def test_every_reason_has_an_entry_with_its_defaults() -> None:
    entries = dict(re.findall(r"^### (\w+)\n\n(.*?)(?=^#)", PAGE, re.MULTILINE | re.DOTALL))
    assert sorted(entries) == sorted(Reason)
    for reason, defaults in REASONS.items():
        action = usual_action(reason, defaults.scope, defaults.severity)
        assert entries[reason].startswith(f"{defaults.severity}, {defaults.scope}, `{action}`.")
        assert "**Confirm:**" in entries[reason]
        assert "**Fix:**" in entries[reason]


def test_each_rule_over_a_job_is_linked_from_its_reason() -> None:
    workloads = (Path(__file__).parents[2] / "docs" / "diagnose-workloads.md").read_text()
    entries = dict(re.findall(r"^### (\w+)\n\n(.*?)(?=^#)", PAGE, re.MULTILINE | re.DOTALL))
    sections = re.findall(r"^## ([^\n]+)\n(.*?)(?=^## |\Z)", workloads, re.MULTILINE | re.DOTALL)
    row = re.compile(r"^\| `([A-Z]\w+)`", re.MULTILINE)
    rules = [(title, name) for title, body in sections for name in row.findall(body)]
    assert rules
    for title, name in rules:
        if REASONS[Reason(name)].scope == "Workload":
            assert f"diagnose-workloads.md#{title.lower().replace(' ', '-')})" in entries[name], name
