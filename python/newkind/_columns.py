"""NumPy's, pandas's and polars's containers as Arrow columns."""

from numbers import Real

import numpy as np
import numpy.typing as npt
import pyarrow as pa


def named_column(table: object, name: str) -> object:
    """None if this is no table, or has no such column."""
    names = getattr(table, "column_names", None) or getattr(table, "columns", ())
    return table[name] if name in list(names) else None  # type: ignore[index]


def as_arrow(column: object) -> pa.Array:
    """In one piece, and in the plain layouts."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        column = column.to_arrow() if hasattr(column, "to_arrow") else pa.array(column, from_pandas=True)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def is_column(X: object) -> bool:
    """Whether each item is one row's list of values, where a matrix would have two dimensions."""
    is_plain_vector = isinstance(X, np.ndarray) and X.dtype != object
    return isinstance(X, pa.Array | pa.ChunkedArray) or (len(getattr(X, "shape", ())) == 1 and not is_plain_vector)


def matrix_as_lists(matrix: npt.NDArray[np.float32]) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def labels_as_arrow(y: object, rows: int) -> pa.Array:
    if y is None:
        return pa.nulls(rows, pa.string())
    if len(getattr(y, "shape", "1")) != 1:
        raise ValueError(f"y must have one label for each row, and has the shape {y.shape}")  # type: ignore[attr-defined]
    if isinstance(y, np.ma.MaskedArray):
        y = y.tolist()
    if isinstance(y, np.ndarray) and y.dtype.kind in "US":
        # NumPy turns -1 and NaN into text when they are among names.
        return pa.array(y.astype(str), mask=np.isin(y.astype(str), ["-1", "nan"]))
    try:
        return as_arrow(y)
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        # Names with numbers among them.
        cells = list(y)  # type: ignore[call-overload]
        numbers = [f"{float(cell):.17g}" if isinstance(cell, Real) else None for cell in cells]
        spelled = (
            cell if n is None else None if n in ("-1", "nan") else n for cell, n in zip(cells, numbers, strict=True)
        )
        return pa.array(spelled, pa.string(), from_pandas=True)
