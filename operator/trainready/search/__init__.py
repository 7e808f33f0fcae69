"""Finds the cause of slow NCCL rings: `plan` picks the next jobs, and `conclude` names the faults."""

from trainready.search.conclusion import conclude
from trainready.search.model import PATHS, Blame, Candidates, Conclusion, Kind, Member, Part, Try
from trainready.search.planner import plan

__all__ = ["PATHS", "Blame", "Candidates", "Conclusion", "Kind", "Member", "Part", "Try", "conclude", "plan"]
