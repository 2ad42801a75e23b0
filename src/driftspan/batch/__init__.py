"""L1-PCA of a fixed data set."""

from driftspan.batch._l1pca import L1PCA

__all__ = ["L1PCA"]
