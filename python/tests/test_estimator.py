import os
import pickle
from pathlib import Path

import newkind
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks


def test_fit_equals_the_command_and_writes_no_file(blobs, command):
    X, y = blobs
    model = newkind.Discovery().fit(X, y)
    assert os.listdir() == []

    pq.write_table(pa.table({"embedding": list(X), "label": y}), "rows.parquet")
    said = command("cluster", "rows.parquet", "--out", "out")
    table = pq.read_table("out/assignments.parquet")
    for ours, column in [(model.labels_, "category"), (model.is_new_, "is_new"), (model.confidence_, "confidence")]:
        assert ours.tolist() == table[column].to_pylist()
    assert model.categories_.tolist() == ["0", "1", "2", "new-001", "new-002", "new-003"]
    assert model.summary_ == {**said["found"], "estimate": said["estimate"]}
    command("predict", "out", "rows.parquet")
    assert model.assign(X).equals(pq.read_table("predictions.parquet").drop_columns("id"))


@pytest.mark.parametrize(
    "contain",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        list,
        pd.DataFrame,
        pl.DataFrame,
        lambda X: pa.table({str(i): column for i, column in enumerate(X.T)}),
        lambda X: pd.Series(list(X), index=range(len(X), 0, -1)),
        lambda X: pd.Series(list(X)).to_numpy(),
        lambda X: pd.DataFrame({"id": "a", "embedding": list(X)}),
        pl.Series,
        lambda X: pl.DataFrame({"embedding": X.tolist()}),
        lambda X: pa.array(list(X[::-1]) + list(X))[len(X) :],
        lambda X: pa.table({"embedding": pa.chunked_array([list(X[:7]), list(X[7:])])}),
    ],
)
def test_every_container_of_embeddings_gives_the_same(blobs, contain):
    X, y = blobs
    expected = newkind.Discovery(6, method="none").fit(X, y)
    model = newkind.Discovery(6, method="none").fit(contain(X), y)
    assert np.array_equal(model.confidence_, expected.confidence_) and model.n_features_in_ == 24
    assert np.array_equal(model.predict(contain(X)), expected.predict(X))


@pytest.mark.parametrize(
    "spell",
    [
        lambda y: np.where(y < 0, np.nan, y),
        lambda y: np.ma.masked_less(y + 9 * (y < 0) * -1, 0),
        lambda y: y.astype(str),
        lambda y: [None if label < 0 else label for label in y.tolist()],
        lambda y: [[None, np.nan, -1, pd.NA][i % 4] if label < 0 else str(label) for i, label in enumerate(y)],
        lambda y: pd.Series(y).mask(y < 0).astype("Int64"),
        lambda y: pd.Series(y.astype(str)).mask(y < 0),
        lambda y: pd.Categorical.from_codes(y, ["0", "1", "2"]),
        lambda y: pl.Series(y).replace(-1, None).cast(pl.String),
        lambda y: pl.Series(y).replace(-1, None).cast(pl.String).cast(pl.Categorical),
        lambda y: pa.chunked_array([y[:7], y[7:]]),
    ],
)
def test_every_spelling_of_the_labels_gives_the_same(blobs, spell):
    X, y = blobs
    model = newkind.Discovery(6, method="none")
    assert np.array_equal(model.fit_predict(X, spell(y)), model.fit_predict(X, y))


def test_a_table_brings_its_labels_and_without_any_all_is_new(blobs):
    X, y = blobs
    model = newkind.Discovery(6, method="none")
    assert np.array_equal(model.fit_predict(pl.DataFrame({"embedding": X, "label": y})), model.fit_predict(X, y))
    assert model.fit(X).is_new_.all() and len(model.categories_) == 6


def test_saving_and_pickling_keep_everything(blobs):
    X, y = blobs
    model = newkind.Discovery(seed=2).fit(X, y)
    model.save("model")
    for copy in [newkind.load(Path("model")), pickle.loads(pickle.dumps(model))]:
        assert copy.assign(X).equals(model.assign(X)) and copy.summary_ == model.summary_ and copy.seed == 2
        assert np.array_equal(copy.labels_, model.labels_)


@pytest.mark.parametrize(
    "check",
    [
        "parameters_default_constructible",
        "no_attributes_set_in_init",
        "get_params_invariance",
        "set_params",
        "estimator_repr",
        "estimators_unfitted",
        "estimators_empty_data_messages",
        "complex_data",
    ],
)
def test_scikit_learns_checks_that_do_not_label_every_row(check):
    getattr(estimator_checks, f"check_{check}")("Discovery", newkind.Discovery())


def test_it_works_in_a_pipeline(blobs):
    X, y = blobs
    pipeline = clone(make_pipeline(PCA(12), newkind.Discovery())).set_params(discovery__classes=5)
    assert np.array_equal(pipeline.fit_predict(X, y)[y >= 0], y[y >= 0].astype(str))
    assert len(set(pipeline.predict(X))) == 5


def test_mistakes_raise_the_usual_exceptions(blobs):
    X, y = blobs
    model = newkind.Discovery(6, method="none").fit(X, y)
    Path("mine").write_text("mine")
    for call, exception, says in [
        (lambda: newkind.Discovery().predict(X), NotFittedError, "not fitted"),
        (lambda: newkind.Discovery(method="curry").fit(X, y), ValueError, "`cure`"),
        (lambda: newkind.Discovery(settings={"epochs": 3}).fit(X, y), ValueError, "finetune.epochs"),
        (lambda: newkind.Discovery(2).fit(X, y), ValueError, "3 classes are labelled"),
        (lambda: newkind.Discovery().fit(X, y[1:]), ValueError, "299 labels"),
        (lambda: newkind.Discovery().fit(X, np.eye(300)), ValueError, "one label for each row"),
        (lambda: newkind.Discovery().fit(X * np.nan, y), ValueError, "NaN"),
        (lambda: newkind.Discovery().fit(X[0]), ValueError, "2D array"),
        (lambda: newkind.Discovery().fit(pa.array([[1.0], [1.0, 2.0]])), ValueError, "row 1 has 2 values"),
        (lambda: newkind.Discovery(settings={"finetune.lr": 1e30}).fit(X, y), FloatingPointError, "finetune.lr"),
        (lambda: model.predict(X[:, 1:]), ValueError, "23 features"),
        (lambda: model.save("mine"), FileExistsError, "not a saved model"),
        (lambda: newkind.load("mine"), ValueError, "not a newkind model"),
        (lambda: newkind.load("nowhere"), FileNotFoundError, "nowhere"),
    ]:
        with pytest.raises(exception, match=says):
            call()
    assert Path("mine").read_text() == "mine"
