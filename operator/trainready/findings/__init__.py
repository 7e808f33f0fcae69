"""The vocabulary of every answer: reasons, findings, and what a rule concluded."""

from trainready.findings.finding import Assessment, Finding, Model, Text, finding, fix_of, one_line
from trainready.findings.open_enum import OpenEnum
from trainready.findings.reasons import (
    REASONS,
    Area,
    Reason,
    RepairAction,
    Scope,
    Severity,
    area_of,
    checklist_position,
    prevailing,
    usual_action,
)

__all__ = [
    "REASONS",
    "Area",
    "Assessment",
    "Finding",
    "Model",
    "OpenEnum",
    "Reason",
    "RepairAction",
    "Scope",
    "Severity",
    "Text",
    "area_of",
    "checklist_position",
    "finding",
    "fix_of",
    "one_line",
    "prevailing",
    "usual_action",
]
