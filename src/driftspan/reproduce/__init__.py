"""The experiments of both papers, one module each, with published values beside measured ones.

Each experiment defines `run(options) -> Findings`.
"""

from driftspan.reproduce._findings import Claim, Findings, Options
from driftspan.reproduce._job import EXPERIMENTS, ReproduceJob

__all__ = ["EXPERIMENTS", "Claim", "Findings", "Options", "ReproduceJob"]
