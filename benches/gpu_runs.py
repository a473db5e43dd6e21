"""Running newkind and its peers on CIFAR-100 for the GPU benchmark, within a time limit."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from inputs import ROOT


class Failed(Exception):
    pass


@dataclass
class Ran:
    seconds: float
    summary: Any
    out: Path

    def stage(self, name: str) -> float:
        return float(next(stage["seconds"] for stage in self.summary["stages"] if stage["stage"] == name))

    @property
    def all(self) -> float:
        return float(100 * self.summary["metrics"]["all"])


def linked(files: list[Path], source: Path, folder: Path) -> Path:
    """`folder`, holding those of the `files` under `source`."""
    for file in files:
        place = folder / file.relative_to(source)
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, place)
    return folder


@dataclass
class Bench:
    program: Path
    # It has train/ and test/, each with a folder for each class.
    data: Path
    work: Path
    under: list[str]
    overrides: list[str]
    probe: Path | None
    deadline: float = 0
    runs: int = field(default=0, init=False)

    def files(self, part: str = "train") -> list[Path]:
        return sorted((self.data / part).glob("*/*"))

    def call(self, command: list[str | Path], cache: Path | None = None, kill_after: float | None = None) -> str:
        environment = os.environ | {"NEWKIND_CACHE": str(cache or self.work / "cache")}
        limit = kill_after or self.deadline - time.monotonic()
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=limit, check=False)
        except subprocess.TimeoutExpired:
            if kill_after:
                return ""
            raise Failed("it ran out of time") from None
        if done.returncode:
            raise Failed(f"{' '.join(map(str, command))}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return done.stdout

    def fresh_folder(self) -> Path:
        """For a run from a cold cache. The last one's cache is removed, since each takes gigabytes."""
        shutil.rmtree(self.work / f"run-{self.runs}.cache", ignore_errors=True)
        self.runs += 1
        return self.work / f"run-{self.runs}"

    def ours(self, stage: str, *arguments: str | Path, out: Path | None = None, kill_after: float | None = None) -> Ran:
        """An argument with `=` is a setting. Without an `out` that has been run before, the cache is cold."""
        out = out or self.fresh_folder()
        words = [f"--set={word}" if "=" in str(word) else word for word in ["device=cuda", *arguments, *self.overrides]]
        started = time.perf_counter()
        command: list[str | Path] = [*self.under, self.program, stage, *words, "--out", out, "--json"]
        printed = self.call(command, out.with_suffix(".cache"), kill_after)
        return Ran(time.perf_counter() - started, json.loads(printed or "null"), out)

    def pipeline(self, method: str, *settings: str, out: Path | None = None, kill_after: float | None = None) -> Ran:
        classes = len(list((self.data / "train").iterdir()))
        sizes = [f"classes={classes}", f"split.known={classes * 4 // 5}"]
        sizes += [f"split.private={classes // 5}"] if method == "sepnet" else []
        file, source = ROOT / f"pipelines/{method}/cifar100.toml", self.data / "train"
        return self.ours("evaluate", file, "--data", source, *sizes, *settings, out=out, kill_after=kill_after)

    def peer(self, name: str, *arguments: object) -> dict[str, float]:
        printed = self.call([sys.executable, ROOT / "benches/gpu_peers.py", name, *map(str, arguments)])
        return dict(json.loads(printed.splitlines()[-1]))

    def probe_inputs(self, ran: Ran) -> list[Path]:
        """The probe, a table of the images under the split of a run, and the pretrained weights."""
        from huggingface_hub import hf_hub_download

        assert self.probe
        rows, table = pq.read_table(ran.out / "assignments.parquet"), self.work / "images.parquet"
        names = rows["id"].to_pylist()
        images = [{"bytes": (self.data / "train" / name).read_bytes()} for name in names]
        truth = [Path(name).parent.name for name in names]
        pq.write_table(pa.table({"image": images, "label": rows["label"], "truth": truth}), table)
        return [self.probe, table, Path(hf_hub_download("timm/vit_base_patch16_224.dino", "model.safetensors"))]
