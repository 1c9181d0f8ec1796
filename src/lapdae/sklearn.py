"""Pretraining and embedding as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from lapdae.config import DEFAULT_RECIPE, Recipe
from lapdae.errors import LapdaeError
from lapdae.jobs.pretrain import pretrain
from lapdae.model.model import Model, load
from lapdae.outputs import PathLike


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """`fit` pretrains on X and never looks at y; given a `model`, it only loads that. X is DATA or a data frame."""

    def __init__(
        self,
        model: Model | PathLike | None = None,
        *,
        recipe: PathLike | Recipe = DEFAULT_RECIPE,
        layer: str | None = None,
        minutes: float | None = None,
        seed: int = 0,
        axes: str | None = None,
    ) -> None:
        self.model, self.recipe, self.layer = model, recipe, layer
        self.minutes, self.seed, self.axes = minutes, seed, axes

    def fit(self, X: Any, y: Any = None) -> Self:
        if self.model is None:
            self.model_ = pretrain(
                _as_data(X), recipe=self.recipe, seed=self.seed, minutes=self.minutes, tile=0, axes=self.axes
            )
        else:
            self.model_ = load(self.model)
        self._n_features_out = self.model_.dimensions(self.layer)
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        check_is_fitted(self)
        reader = self.model_.reader(_as_data(X), self.axes, tile=0)
        result = self.model_.embeddings_of(reader, self.layer)
        if len(result.names) < len(reader.source):
            first = next(item for item in result.skipped if item.name in reader.source.names)
            raise LapdaeError(f"Rows would no longer match their labels, since item {first.name} {first.reason}.")
        return result.embeddings

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _as_data(X: Any) -> Any:
    return X.to_numpy() if hasattr(X, "to_numpy") else X
