"""The defaults on many kinds of task, without the class count and with it, beside methods that train nothing."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from tasks import Task, write

SUITES = {
    "main": {
        "CIFAR-100": Task("cifar"),
        "grocery": Task("grocery"),
        "grocery, DINOv2": Task("grocery2"),
        "CIFAR, long tail": Task("cifar", known=50, size=250, tail=15),
        "grocery, long tail": Task("grocery", known=41, tail=5),
        "grocery, large ones known": Task("grocery", known=41, tail=4, head=True),
        "CIFAR, 5 labels": Task("cifar", known=50, size=60, labels=(5, 5)),
        "grocery, 5 labels": Task("grocery", known=41, labels=(5, 5)),
        "CIFAR, 5 new": Task("cifar", classes=55, known=50, size=120),
        "grocery, none new": Task("grocery", classes=50, known=50),
        "CIFAR, mostly new": Task("cifar", classes=60, known=12, size=100),
    },
    "absent": {f"CIFAR-100, {count} absent": Task("cifar", absent=count) for count in (0, 10, 20, 40, 70)}
    | {f"grocery, {n} absent": Task("grocery", known=41, labels=(10, 20), absent=n) for n in (0, 5, 10, 20, 36)},
}


def calibration_error(out: Path) -> float:
    """Over ten bins of equal width."""
    rows = pq.read_table(out / "scored.parquet").join(
        pq.read_table(out / "assignments.parquet"), "id", right_suffix="_"
    )
    confidence, correct = rows["confidence"].to_numpy(), rows["correct"].to_numpy()
    return float(np.abs(np.bincount((10 * confidence).astype(int), confidence - correct)).sum() / len(rows))


def measure(newkind: str, task: Task, source: Path, seed: int, overrides: list[str], kind: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        table, out = Path(scratch) / "task.parquet", Path(scratch) / "out"
        classes, absent = write(task, source, seed, table)

        def run(*settings: str) -> dict[str, Any]:
            sets = [word for setting in (f"seed={seed}", *overrides, *settings) for word in ("--set", setting)]
            command = [newkind, "evaluate", str(table), "--out", str(out), "--json", "--quiet", *sets]
            summary: dict[str, Any] = json.loads(
                subprocess.check_output(command, env=os.environ | {"NEWKIND_CACHE": f"{scratch}/cache"})
            )
            return summary

        if kind == "absent":
            given = run(f"classes={classes}")["metrics"]
            categories = pq.read_table(out / "categories.parquet").to_pylist()
            called = {row["category"] for row in categories if row["kind"] == "absent"}
            wrong = {"Missed": len(absent - called), "False": len(called - absent)}
            return {"All": 100 * given["all"], **wrong, "NTR": 100 * given["ntr"]}
        found = run()
        metrics, error = found["metrics"], calibration_error(out)
        figures = {
            "Classes": classes,
            "Found": found["estimate"]["classes"],
            "In range, %": 100 * (found["estimate"]["low"] <= classes <= found["estimate"]["high"]),
            "% new": 100 * metrics["rows_new"] / metrics["rows_scored"],
            "All": 100 * metrics["all"],
            "Estimated": 100 * metrics["estimated_accuracy"],
            "ECE, %": 100 * error,
        }
        figures["Untrained"] = 100 * run("finetune.method=none")["metrics"]["all"]
        if trial := metrics.get("trial"):
            print(f"  the trial: {trial}", file=sys.stderr)
        if kind == "compared":
            figures["All, count given"] = 100 * run(f"classes={classes}")["metrics"]["all"]
            for method in ("semi-kmeans", "semi-ward", "guided"):
                untrained = run(f"classes={classes}", "finetune.method=none", f"cluster.method={method}")
                figures[method] = 100 * untrained["metrics"]["all"]
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("newkind")
    parser.add_argument("--cifar", type=Path, help="DINO's embeddings of CIFAR-100")
    parser.add_argument("--grocery", type=Path, help="DINO's embeddings of the grocery photos")
    parser.add_argument("--grocery2", type=Path, help="DINOv2's")
    parser.add_argument("--suite", choices=SUITES, default="main")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="each draws the task too")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--compare", action="store_true", help="also with the count given, trained and not")
    args = parser.parse_args()
    kind = "absent" if args.suite == "absent" else "compared" if args.compare else "defaults"
    tasks = [(name, task) for name, task in SUITES[args.suite].items() if getattr(args, task.table)]
    for i, (name, task) in enumerate(tasks):
        source = getattr(args, task.table)
        runs = [measure(args.newkind, task, source, seed, args.set, kind) for seed in args.seeds]
        if i == 0:
            print(f"| Task | {' | '.join(runs[0])} |\n|{'---|' * (1 + len(runs[0]))}")
        for seed, run in zip(args.seeds, runs, strict=True):
            print(f"{name}, seed {seed}:", *(f"{key} {value:.1f};" for key, value in run.items()), file=sys.stderr)
        means = (f"{np.mean([run[key] for run in runs]):.1f}" for key in runs[0])
        print(f"| {name} | {' | '.join(means)} |", flush=True)


if __name__ == "__main__":
    main()
