"""Cooperative spectrum sensing: many receivers' power reports, some missing and some forged."""

from driftspan.spectrum._center import FusionCenter, FusionResult
from driftspan.spectrum._scenario import Deployment, make_deployment

__all__ = ["Deployment", "FusionCenter", "FusionResult", "make_deployment"]
