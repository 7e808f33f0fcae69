"""The vocabulary of every answer: reasons, findings, and what a rule concluded."""

from trainready.findings.finding import Assessment, Finding, Model, Text, finding, fix_of, one_line
from trainready.findings.reasons import REASONS, Area, Reason, Scope, Severity, ladder_position

__all__ = [
    "REASONS",
    "Area",
    "Assessment",
    "Finding",
    "Model",
    "Reason",
    "Scope",
    "Severity",
    "Text",
    "finding",
    "fix_of",
    "ladder_position",
    "one_line",
]
