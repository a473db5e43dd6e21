"""The Python package beside the command, on the same rows. Each figure is the least of some runs taken in turn."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import newkind
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from inputs import blobs, photos, read_embeddings, write_images
from measure import measure, print_header, print_row


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def fit(program: Path, table: pa.Table, work: Path) -> tuple[float, float, bool]:
    pq.write_table(table, work / "rows.parquet")
    command = measure([program, "cluster", work / "rows.parquet", "--out", work / "out"], work / "cache")
    column, model = table["embedding"].combine_chunks(), newkind.Discovery(progress=False)
    x, y = column.flatten().to_numpy().reshape(len(table), -1).astype(np.float32), table["label"].to_pandas()
    seconds, found = timed(lambda: model.fit(x, y)), pq.read_table(work / "out/assignments.parquet")
    is_same = [model.labels_.tolist(), model.confidence_.tolist()] == list(found.select([2, 4]).to_pydict().values())
    return command.seconds, seconds, is_same


def embed(program: Path, folder: Path, work: Path) -> tuple[float, float, bool]:
    bare = ["--out", str(work / "out"), "--set=extract.patches=none", "--set=finetune.images=2"]
    command, rows = measure([program, "extract", folder, *bare], work / "cache"), []
    os.environ["NEWKIND_CACHE"] = str(work / "own")
    seconds = timed(lambda: rows.append(newkind.embed(sorted(folder.iterdir()), progress=False)))
    return command.seconds, seconds, np.allclose(rows[0], read_embeddings(work / "out/cls.parquet"), atol=1e-6)


def compare(name: str, runs: int, once: Callable[[Path], tuple[float, float, bool]]) -> None:
    results = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as work:
            results.append(once(Path(work)))
    command, python, same = zip(*results, strict=True)
    print_row(name, f"{min(command):.2f}", f"{min(python):.2f}", "yes" if all(same) else "NO")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--embeddings", type=Path, help="a table with `embedding` and `label`; default: random blobs")
    parser.add_argument("--images", type=Path, help="a table in the Hugging Face layout; default: the demo")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    table = pq.read_table(arguments.embeddings) if arguments.embeddings else blobs(50_000, 768, 100)
    print_header("Seconds", "The command", "Python", "The same result")
    for rows in [200, 5000, 50_000]:
        compare(f"`fit`, {rows:,} rows", arguments.runs, partial(fit, arguments.program, table[:rows]))
    for count in [10, 200]:
        with tempfile.TemporaryDirectory() as folder:
            write_images(Path(folder), photos(arguments.images, count))
            compare(f"`embed`, {count} photos", arguments.runs, partial(embed, arguments.program, Path(folder)))


if __name__ == "__main__":
    main()
