"""The Argo CD health script, on states that a live check passes through too quickly to catch."""

import pytest

from e2e.tools import argo_health


def status(generation, ready, reason="R"):
    conditions = [
        {"type": "Stalled", "status": "False"},
        {"type": "Ready", "status": ready, "reason": reason},
    ]
    return {"observedGeneration": generation, "conditions": [c | {"message": "m"} for c in conditions]}


@pytest.mark.parametrize(
    ("state", "health"),
    [
        pytest.param(None, "Progressing", id="no status"),
        pytest.param({"observedGeneration": 2}, "Progressing", id="no conditions"),
        pytest.param(status(1, "True"), "Progressing", id="a pass for an older spec"),
        pytest.param(status(2, "Unknown", "Suspended"), "Suspended", id="suspended before its first run"),
        pytest.param(status(2, "False", "InvalidSpec"), "Degraded", id="invalid"),
    ],
)
def test_health(needs_program, state, health):
    check = {"metadata": {"generation": 2}, "status": state}
    assert argo_health(needs_program("lua5.1", "lua5.1"), check)[0] == health
