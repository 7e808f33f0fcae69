"""Model FLOPs utilisation: how much of the GPUs' dense peak a job turns into training."""

from trainready.mfu.calculation import Result, calculate
from trainready.mfu.job import Job, Refused

__all__ = ["Job", "Refused", "Result", "calculate"]
