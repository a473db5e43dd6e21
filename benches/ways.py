"""The ways in which people label a folder, as tasks cut from a table of embeddings with a `truth` column."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from inputs import Matrix, embedding_column, read_embeddings

MOST_CLASSES, MOST_ROWS = 20, 120


@dataclass(frozen=True)
class Folder:
    """Classes are numbers, and a label of -1 is none."""

    x: Matrix
    label: Matrix
    truth: Matrix
    id: Matrix

    def take(self, rows: Matrix) -> "Folder":
        return Folder(self.x[rows], self.label[rows], self.truth[rows], self.id[rows])

    def labelled(self, label: Matrix) -> "Folder":
        return replace(self, label=label)

    @property
    def classes(self) -> int:
        return len(np.unique(self.truth))

    def write(self, path: Path) -> Path:
        pq.write_table(pa.table({"id": self.id, "embedding": embedding_column(self.x), "label": self.label}), path)
        return path


@cache
def read(table: Path) -> tuple[Matrix, Matrix]:
    truth = pq.read_table(table, columns=["truth"])["truth"].to_pylist()
    return read_embeddings(table), np.unique(truth, return_inverse=True)[1]


def half(i: int, classes: int) -> bool:
    return 2 * i < classes


# From a class's number, the number of classes and its rows, to how many of those are kept and how many labelled.
WAYS: dict[str, Callable[[int, int, int], tuple[int, int]]] = {
    "Half of the classes, half labelled": lambda i, k, n: (n, n // 2 * half(i, k)),
    "Three classes, five labels each": lambda i, k, n: (n, 5 * (i < 3)),
    "No labels": lambda i, k, n: (n, 0),
    "One label for half of the classes": lambda i, k, n: (n, int(half(i, k))),
    "One class, ten labels": lambda i, k, n: (n, 10 * (i == 0)),
    "A few unlabelled rows, some new": lambda i, k, n: (n, n - 2) if half(i, k) else (4, 0),
}
DOMINANT = "One class of four has nine rows in ten"


def draw(table: Path, way: str, seed: int) -> Folder:
    (x, truth), rng = read(table), np.random.default_rng(seed)
    members = [rng.permutation(np.flatnonzero(truth == name)) for name in rng.permutation(truth.max() + 1)]
    if way == DOMINANT:
        members.sort(key=lambda rows: len(rows) < 0.8 * np.bincount(truth).max())
        members = members[:1] + members[-3:]
        large = min(500, len(members[0]))
        # Half of its rows are labelled, or in every other draw twenty.
        sizes = [(large, min(20, large - 10) if seed % 2 else max(20, large // 2))] + [(max(1, large // 27), 0)] * 3
    else:
        members = members[:MOST_CLASSES]
        sizes = [WAYS[way](i, len(members), min(MOST_ROWS, len(rows))) for i, rows in enumerate(members)]
    rows = np.concatenate([rows[:kept] for rows, (kept, _) in zip(members, sizes, strict=True)])
    label = np.concatenate([np.where(np.arange(kept) < given, i, -1) for i, (kept, given) in enumerate(sizes)])
    own = np.repeat(np.arange(len(sizes)), [kept for kept, _ in sizes])
    return Folder(x[rows], label, own, rows).take(rng.permutation(len(rows)))
