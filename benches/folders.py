"""The defaults on small sets, labelled as people label them, beside Leiden with no labels at all."""

import argparse
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from threading import Lock
from typing import Any

import igraph
import numpy as np
import pyarrow.parquet as pq
from inputs import Matrix
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from ways import DOMINANT, WAYS, Folder, draw, read

Figures = dict[str, float]
USUAL = next(iter(WAYS))
IGRAPHS_SEED = Lock()


def accuracy(folder: Folder, categories: Matrix) -> float:
    hidden = folder.label < 0
    found = np.unique(categories[hidden], return_inverse=True)[1]
    counts = np.zeros((found.max() + 1, folder.truth.max() + 1))
    np.add.at(counts, (found, folder.truth[hidden]), 1)
    return float(100 * counts[linear_sum_assignment(-counts)].sum() / hidden.sum())


def leiden(x: Matrix) -> Matrix:
    """Modularity on the graph of 15 neighbours of the centred rows."""
    x = x - x.mean(0)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    distances = 1 - x @ x.T + 9 * np.eye(len(x), dtype=np.float32)
    nearest = np.argsort(distances)[:, :15]
    beyond = np.take_along_axis(distances, nearest, 1) - distances.min(1, keepdims=True)
    graph = igraph.Graph(len(x), np.column_stack([np.repeat(np.arange(len(x)), 15), nearest.ravel()]))
    weights = np.exp(-beyond / (0.6 * beyond.mean(1, keepdims=True))).ravel()
    with IGRAPHS_SEED:
        igraph.set_random_number_generator(random.Random(0))
        return np.array(graph.community_leiden("modularity", weights).membership)


@dataclass
class Scratch:
    """One output folder, and a cache of its own."""

    program: str
    overrides: list[str]
    path: Path

    def call(self, *words: str | Path) -> dict[str, Any]:
        environment = os.environ | {"NEWKIND_CACHE": str(self.path / "cache"), "RAYON_NUM_THREADS": "1"}
        return dict(json.loads(subprocess.check_output([self.program, *words, "--json", "--quiet"], env=environment)))

    def run(self, folder: Folder, *more: str | Path) -> tuple[dict[str, Any], dict[str, Matrix]]:
        """The summary and the assignments."""
        sets, out = [f"--set={setting}" for setting in self.overrides], self.path / "out"
        summary = self.call("cluster", folder.write(self.path / "rows.parquet"), "--out", out, *sets, *more)
        return summary, columns(out / "assignments.parquet")


def columns(table: Path) -> dict[str, Matrix]:
    return {name: np.array(cells) for name, cells in pq.read_table(table).to_pydict().items()}


def labelling(scratch: Scratch, table: Path, seed: int, way: str) -> Figures:
    folder = draw(table, way, seed)
    summary, rows = scratch.run(folder)
    found, count, right = summary["found"], summary["estimate"], accuracy(folder, rows["category"])
    off = abs(np.log2(len(set(rows["category"])) / folder.classes))
    figures = {"All": right, "Leiden": accuracy(folder, leiden(folder.x))}
    figures |= {"Count within 2x, %": 100 * (off <= 1), "Within 4x, %": 100 * (off <= 2)}
    figures["Count in range, %"] = 100 * (count["low"] <= folder.classes <= count["high"])
    figures["Its span"] = count["high"] / count["low"]
    if found.get("estimated_accuracy_low") is not None:
        low, estimate, high = (100 * found[f"estimated_accuracy{end}"] for end in ["_low", "", "_high"])
        figures |= {"All in range, %": 100 * (low <= right <= high), "Its width": high - low}
        figures["Over 20 too high, %"] = 100 * (estimate > right + 20)
    if found.get("estimated_accuracy") is not None:
        figures["Estimate"] = 100 * found["estimated_accuracy"]
    if way == DOMINANT:
        named = rows["category"] == "0"
        figures["Own named, %"] = 100 * named[(folder.truth == 0) & (folder.label < 0)].mean()
        figures["Others taken, %"] = 100 * named[folder.truth > 0].mean()
    return figures


def untrained(scratch: Scratch, table: Path, seed: int) -> Figures:
    folder = draw(table, USUAL, seed)
    both = [
        accuracy(folder, scratch.run(folder, *more)[1]["category"]) for more in [[], ["--set=finetune.method=none"]]
    ]
    return {"All": both[0], "Untrained": both[1]}


def renamed(scratch: Scratch, table: Path, seed: int) -> Figures:
    folder, rng = draw(table, USUAL, seed), np.random.default_rng(seed)
    order, names = rng.permutation(len(folder.id)), np.append(rng.permutation(folder.classes), -1)
    before = scratch.run(folder)[1]["category"][order]
    after = scratch.run(Folder(folder.x, names[folder.label], folder.truth, -1 - folder.id).take(order))[1]["category"]
    return {
        "The same partition, %": 100
        * (len(set(zip(before, after, strict=True))) == len(set(before)) == len(set(after)))
    }


def named(scratch: Scratch, table: Path, seed: int) -> Figures:
    """Each new category is named after its commonest class, and its surer half saved as the report saves it."""
    folder = draw(table, USUAL, seed)
    rows, sheet = scratch.run(folder)[1], scratch.path / "labels.csv"
    lines = {
        id: f"{id},{label},original" if label >= 0 else f"{id},,"
        for id, label in zip(folder.id, folder.label, strict=True)
    }
    for category in set(rows["category"][rows["is_new"]]):
        members = np.flatnonzero((rows["category"] == category) & ~rows.get("is_outlier", np.False_))
        surer = members[np.argsort(-rows["confidence"][members])[: (len(members) + 1) // 2]]
        lines |= {id: f"{id},{np.bincount(folder.truth[members]).argmax()},guess" for id in folder.id[surer]}
    sheet.write_text("\n".join(["id,label,origin", *lines.values()]))
    gain = accuracy(folder, scratch.run(folder, "--labels", sheet)[1]["category"]) - accuracy(folder, rows["category"])
    return {"Gain from naming": gain, "Over 3 lost, %": 100 * (gain < -3)}


def grown(scratch: Scratch, table: Path, seed: int) -> Figures:
    folder = draw(table, USUAL, seed)
    is_early = (folder.label >= 0) | (np.cumsum(folder.label < 0) > len(folder.id) // 6)
    before, after = scratch.run(folder.take(np.flatnonzero(is_early)))[1], scratch.run(folder)[1]
    same = (before["category"] == after["category"][is_early])[before["is_new"]]
    return {"Names kept, %": 100 * same.mean()} if len(same) else {}


def junk(scratch: Scratch, table: Path, seed: int, tables: list[Path]) -> Figures:
    own = [junk for junk in tables if junk.name.partition("-")[2] == table.name.partition("-")[2]]
    if not own:
        return {}
    folder = draw(table, USUAL, seed)
    x = np.random.default_rng(seed).permutation(read(own[0])[0])[: len(folder.id) // 19]
    label = np.append(folder.label, np.full(len(x), -1))
    flagged = scratch.run(Folder(np.vstack([folder.x, x]), label, label, np.arange(len(label))))[1]["is_outlier"]
    return {"Junk flagged, %": 100 * flagged[-len(x) :].mean(), "Others flagged, %": 100 * flagged[: -len(x)].mean()}


def withheld(scratch: Scratch, table: Path, seed: int) -> Figures:
    """`predict` is given a class that the run lacked, and a quarter of the other unlabelled rows."""
    folder, out = draw(table, USUAL, seed), scratch.path / "predictions.parquet"
    is_later = (folder.truth == folder.truth.max()) | ((folder.label < 0) & (np.arange(len(folder.id)) % 4 == 0))
    early, later = folder.take(np.flatnonzero(~is_later)), folder.take(np.flatnonzero(is_later))
    scratch.run(early)
    is_unseen = later.truth == folder.truth.max()

    def warns(rows: Folder) -> float:
        said = scratch.call("predict", scratch.path / "out", rows.write(scratch.path / "later.parquet"), "--out", out)
        return 100 * bool(said.get("unseen_groups"))

    figures = {"False alarms, %": warns(later.take(np.flatnonzero(~is_unseen))), "Group noticed, %": warns(later)}

    def area(familiarity: Matrix) -> float:
        return float(100 * (rankdata(-familiarity)[is_unseen].mean() - (is_unseen.sum() + 1) / 2) / (~is_unseen).sum())

    nearest = (later.x @ early.x[early.label >= 0].T).max(1)
    return figures | {"ROC area of confidence": area(columns(out)["confidence"]), "Of the nearest label": area(nearest)}


def print_means(heading: str, groups: dict[str, list[Figures]]) -> None:
    names = list(dict.fromkeys(name for runs in groups.values() for run in runs for name in run))
    print(f"\n| {heading} | {' | '.join(names)} |\n|{'---|' * (1 + len(names))}")
    for group, runs in groups.items():
        cells = ([run[name] for run in runs if name in run] for name in names)
        print(f"| {group} | {' | '.join(f'{np.mean(values):.1f}' if values else '' for values in cells)} |", flush=True)


def main() -> None:
    checks = ["untrained", "renamed", "named", "grown", "junk", "withheld"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("newkind")
    parser.add_argument("tables", type=Path, nargs="+", help="embeddings with a truth, named SET-MODEL.parquet")
    parser.add_argument("--junk", type=Path, nargs="+", default=[], help="embeddings of junk, named in the same way")
    parser.add_argument("--parts", nargs="+", choices=["ways", *checks], default=["ways", *checks])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="each draws the tasks")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--runs", type=Path, help="a file for every run's figures, as JSON lines")
    args = parser.parse_args()

    @contextmanager
    def scratch() -> Iterator[Scratch]:
        with tempfile.TemporaryDirectory() as path:
            yield Scratch(args.newkind, args.set, Path(path))

    def measure(name: str, part: Callable[[Scratch, Path, int], Figures]) -> list[tuple[Path, Figures]]:
        def one(task: tuple[Path, int]) -> tuple[Path, Figures]:
            with scratch() as own:
                return task[0], {key: float(value) for key, value in part(own, *task).items()}

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            runs = list(pool.map(one, product(args.tables, args.seeds)))
        if args.runs:
            with args.runs.open("a") as file:
                file.writelines(json.dumps({"part": name, "table": table.stem, **run}) + "\n" for table, run in runs)
        return runs

    if "ways" in args.parts:
        ways = {way: measure(way, partial(labelling, way=way)) for way in [*WAYS, DOMINANT]}
        groups = {way: [run for _, run in runs] for way, runs in ways.items()}
        print_means("Labels", groups | {"All of those": [run for runs in groups.values() for run in runs]})
    parts = {part.__name__: part for part in [untrained, renamed, named, grown, withheld]} | {
        "junk": partial(junk, tables=args.junk)
    }
    runs = [run for name in checks if name in args.parts for run in measure(name, parts[name])]
    if runs:
        groups = {table.stem: [run for own, run in runs if own == table] for table in args.tables}
        print_means("Set", groups | {"All of those": [run for _, run in runs]})


if __name__ == "__main__":
    main()
