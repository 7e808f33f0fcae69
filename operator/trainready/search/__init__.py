"""Finds the cause of slow NCCL rings: `plan` picks the next jobs, and `conclude` names the faults.

The search keeps no state. Both work from the tries so far, so a restarted operator carries on where the
last one stopped, and nodes may come and go between calls.
"""

from trainready.search.conclusion import conclude
from trainready.search.model import PATHS, Blame, Candidates, Conclusion, Kind, Member, Part, Try
from trainready.search.planner import plan

__all__ = ["PATHS", "Blame", "Candidates", "Conclusion", "Kind", "Member", "Part", "Try", "conclude", "plan"]
