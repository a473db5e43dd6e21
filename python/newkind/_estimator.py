"""Discovery as a scikit-learn estimator."""

from __future__ import annotations

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from newkind import _native
from newkind._columns import as_arrow, is_column, labels_as_arrow, matrix_as_lists, named_column
from newkind._progress import Progress
from newkind._settings import overrides


class Discovery(BaseEstimator):  # type: ignore[misc]
    """Gives each unlabelled row a known class name or a new category, as the command does. It writes no file.

    Parameters
    ----------
    classes : known and new classes together. "auto" estimates it.
    method : "cure", "sepnet", "simgcd", or "none" to train nothing.
    seed : for every random draw.
    device : "auto", "cpu", "cuda" or "cuda:N".
    settings : any other settings by their keys, as in {"finetune.epochs": 40}.
    progress : whether to show it. None shows it in a notebook and on a terminal.

    Attributes
    ----------
    labels_ : each row's category, by name.
    is_new_ : whether that category was discovered.
    confidence_ : the chance that it is right; 1 for a labelled row.
    categories_ : the names of the known classes, sorted, and then of the new categories, largest first.
    category_table_ : an Arrow table with each category's kind, its rows and its nearest known class.
    is_outlier_ : whether each row fits no category.
    summary_ : the counts, the estimated accuracy, the trial's verdict and the estimate of the class count.
    """

    labels_: npt.NDArray[np.object_]
    is_new_: npt.NDArray[np.bool_]
    confidence_: npt.NDArray[np.float32]
    is_outlier_: npt.NDArray[np.bool_]
    categories_: npt.NDArray[np.object_]
    category_table_: pa.Table
    summary_: dict[str, Any]
    n_features_in_: int

    def __init__(
        self,
        classes: int | Literal["auto"] = "auto",
        *,
        method: str = "cure",
        seed: int = 0,
        device: str = "auto",
        settings: Mapping[str, object] | None = None,
        progress: bool | None = None,
    ) -> None:
        self.classes = classes
        self.method = method
        self.seed = seed
        self.device = device
        self.settings = settings
        self.progress = progress

    def fit(self, X: object, y: object = None) -> Discovery:
        """X is a matrix, a column of lists, or a table with an `embedding` column. y has each row's class, with None,
        NaN or -1 for an unlabelled row. Without y, such a table's `label` column is used."""
        if y is None and named_column(X, "embedding") is not None:
            y = named_column(X, "label")
        self.__dict__.pop("_model", None)
        embeddings = self._embeddings(X, reset=True)
        asked = overrides(self.settings, classes=self.classes, method=self.method, seed=self.seed, device=self.device)
        return self._adopt(_native.fit(embeddings, labels_as_arrow(y, len(embeddings)), asked, Progress(self.progress)))

    def fit_predict(self, X: object, y: object = None) -> npt.NDArray[np.object_]:
        """Fits, and returns `labels_`."""
        return self.fit(X, y).labels_

    def predict(self, X: object) -> npt.NDArray[np.object_]:
        """The name of each row's nearest category."""
        return np.asarray(self.assign(X)["category"], object)

    def assign(self, X: object) -> pa.Table:
        """The same as a table of `category`, `is_new`, `confidence`, `is_outlier` and `runner_up`."""
        check_is_fitted(self)
        places, is_new, confidence, is_outlier, runner_up = self._model.predict(self._embeddings(X, reset=False))
        names = pa.array(self.categories_, pa.string())
        return pa.table(
            {
                "category": names.take(pa.array(places, pa.int64())),
                "is_new": is_new,
                "confidence": pa.array(confidence, pa.float32()),
                "is_outlier": is_outlier,
                "runner_up": names.take(pa.array(runner_up, pa.int64())),
            }
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Writes one file, which `newkind.load` reads. It replaces an earlier model, and nothing else."""
        check_is_fitted(self)
        self._model.save(path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _embeddings(self, X: object, reset: bool) -> pa.Array:
        column = named_column(X, "embedding")
        if column is None and not is_column(X):
            return matrix_as_lists(validate_data(self, X, dtype=np.float32, order="C", reset=reset))
        if reset:
            self.__dict__.pop("feature_names_in_", None)
        return as_arrow(X if column is None else column)

    def _adopt(self, model: _native.Model) -> Discovery:
        described, (places, is_new, confidence, is_outlier, _) = json.loads(model.description()), model.assignments()
        self._model, self.n_features_in_ = model, described["width"]
        self.summary_ = {**described["found"], "estimate": described["estimate"]}
        self.category_table_ = pa.Table.from_pylist(described["categories"])
        self.categories_ = np.asarray(self.category_table_["category"], object)
        self.labels_, self.is_new_ = self.categories_[places], np.array(is_new)
        self.confidence_, self.is_outlier_ = np.array(confidence, np.float32), np.array(is_outlier)
        return self


def load(path: str | PathLike[str]) -> Discovery:
    """The fitted estimator that `Discovery.save` wrote. Its `classes` is the count that it came to."""
    model = _native.Model.load(path)
    settings = json.loads(model.description())["settings"]
    return Discovery(settings["classes"], method=settings["finetune"]["method"], seed=settings["seed"])._adopt(model)
