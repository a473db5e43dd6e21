"""Discovery tasks cut from tables of embeddings that have a `truth` column."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


@dataclass(frozen=True)
class Task:
    """With no `known`, the table's own labels are kept."""

    table: str
    known: int | None = None
    classes: int | None = None
    size: int | None = None  # the most rows of a class
    tail: float = 1  # how many times the smallest class's share the largest keeps
    head: bool = False  # whether the known classes tend to be the largest
    labels: tuple[int, int] | None = None  # the fewest and the most labels of a class; by default half of its rows
    absent: int = 0  # known classes that lose their unlabelled rows


def write(task: Task, source: Path, seed: int, path: Path) -> tuple[int, set[str]]:
    """Returns the number of classes, and the names of the absent ones."""
    table, rng = pq.read_table(source), np.random.default_rng(seed)
    truth, label = (np.array(table[name].to_pylist(), dtype=object) for name in ("truth", "label"))
    if task.known is None:
        absent = set(rng.permutation(sorted({name for name in label if name}))[: task.absent])
        rows = np.flatnonzero([bool(own) or name not in absent for own, name in zip(label, truth, strict=True)])
    else:
        names = rng.permutation(sorted(set(truth)))[: task.classes]
        absent, kept, label = set(names[: task.absent]), [], np.full(len(truth), None, dtype=object)
        ranks = rng.permutation(len(names))
        if task.head:
            ranks = np.argsort(np.argsort(np.arange(len(names)) + ranks))
        for i, (name, rank) in enumerate(zip(names, ranks, strict=True)):
            members = rng.permutation(np.flatnonzero(truth == name))[: task.size]
            members = members[: max(10, int(len(members) * task.tail ** (-rank / (len(names) - 1))))]
            wanted = rng.integers(task.labels[0], task.labels[1] + 1) if task.labels else len(members)
            labelled = members[: min(wanted, len(members) // 2) if i < task.known else 0]
            label[labelled] = str(name)
            kept.append(labelled if name in absent else members)
        rows = rng.permutation(np.concatenate(kept))
    table = table.set_column(table.schema.get_field_index("label"), "label", pa.array(label, pa.string()))
    pq.write_table(table.take(rows), path)
    return len(set(truth[rows])), {str(name) for name in absent}
