"""What makes a tracker a scikit-learn transformer.

The commands need none of it, and importing scikit-learn would be half of a short run.
"""

from typing import TYPE_CHECKING

from driftspan import _process

if TYPE_CHECKING or not _process.is_command:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

    class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
        pass

else:

    class Transformer:
        pass
