"""Principal components of a fixed table."""

from driftspan.batch._l1pca import L1PCA
from driftspan.batch._robust_pca import Decomposition, RobustPCA

__all__ = ["L1PCA", "Decomposition", "RobustPCA"]
