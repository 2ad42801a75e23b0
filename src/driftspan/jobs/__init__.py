"""The one runner, and the jobs that commands and cluster workers give it."""

from driftspan.jobs._job import Job, Settings, Summary
from driftspan.jobs._runner import run_job
from driftspan.jobs._signals import Interrupted

__all__ = ["Interrupted", "Job", "Settings", "Summary", "run_job"]
