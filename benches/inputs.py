"""The files that the benchmarks read, cut from the user's tables or made from the demo."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from PIL import Image

Matrix = NDArray[Any]
ROOT = Path(__file__).resolve().parent.parent


def embedding_column(x: Matrix) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])


def read_embeddings(file: Path) -> Matrix:
    """Unit-length rows in f32."""
    column = pq.read_table(file, columns=["embedding"])["embedding"].combine_chunks()
    x = column.flatten().to_numpy().reshape(len(column), -1).astype(np.float32)
    return np.asarray(x / np.linalg.norm(x, axis=1, keepdims=True))


def photos(table: Path | None, count: int) -> list[Image.Image]:
    """The first images of a table in the Hugging Face layout, or else the demo's, enlarged."""
    if table:
        rows = pq.read_table(table, columns=["image"])["image"][:count].to_pylist()
        return [Image.open(io.BytesIO(row["bytes"])).convert("RGB") for row in rows]
    files = sorted((ROOT / "data/fashion").glob("*/*.png"))[:count]
    return [Image.open(file).convert("RGB").resize((341, 256), Image.Resampling.BICUBIC) for file in files]


def write_images(folder: Path, images: list[Image.Image], ending: str = "jpg", classes: int = 0) -> Path:
    """With `classes`, every third image is given one of that many labels."""
    for i, image in enumerate(images):
        place = folder / f"class-{i // 3 % classes}" if classes and i % 3 == 0 else folder
        place.mkdir(parents=True, exist_ok=True)
        image.save(place / f"{i:05}.{ending}", quality=90)
    return folder


def blobs(rows: int, width: int, classes: int) -> pa.Table:
    """Overlapping Gaussian classes. Half of the classes are known, with half of their rows labelled."""
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=rows)
    x = rng.standard_normal((classes, width), np.float32)[truth] + 2 * rng.standard_normal((rows, width), np.float32)
    label = np.where((truth < classes // 2) & (rng.random(rows) < 0.5), truth, -1)
    return pa.table({"id": np.arange(rows), "embedding": embedding_column(x), "label": label, "truth": truth})
