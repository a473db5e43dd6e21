"""What newkind is timed against on a GPU: `python gpu_peers.py NAME ARGUMENT...` prints its figures as JSON.

Without a GPU they run on the CPU, which is only good for trying the benchmark out.
"""

import importlib.util
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import timm
import torch
from inputs import embedding_column, read_embeddings
from peers import MODEL
from PIL import Image

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Figures = dict[str, float]


def timed(work: Callable[[], object]) -> float:
    def now() -> float:
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    started = now()
    work()
    return now() - started


def dino() -> torch.nn.Module:
    return timm.create_model(MODEL, pretrained=True).eval().requires_grad_(False).to(DEVICE, torch.bfloat16)


def timm_alone(count: str) -> Figures:
    """Compiled, on pixels that are on the GPU already."""
    batch = min(256, int(count))
    model, pixels = torch.compile(dino()), torch.randn(batch, 3, 224, 224, device=DEVICE, dtype=torch.bfloat16)
    for _ in range(3):
        model(pixels)
    batches = int(count) // batch
    return {"rate": batch * batches / timed(lambda: [model(pixels) for _ in range(batches)])}


class Files:
    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.glob("*.jpg"))
        self.view = timm.data.create_transform(224, interpolation="bicubic", crop_pct=0.875)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, i: int) -> torch.Tensor:
        return self.view(Image.open(self.files[i]).convert("RGB"))


def timm_from_files(folder: str, out: str) -> Figures:
    def work() -> None:
        files: Any = Files(Path(folder))
        model, cores = dino(), len(os.sched_getaffinity(0))
        loader = torch.utils.data.DataLoader(files, 128, num_workers=cores, pin_memory=DEVICE == "cuda")
        features = torch.cat([model(pixels.to(DEVICE, non_blocking=True).bfloat16()) for pixels in loader])
        column = embedding_column(features.float().cpu().numpy())
        pq.write_table(pa.table({"id": [file.name for file in files.files], "embedding": column}), out)

    return {"seconds": timed(work)}


def load(probe: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("probe", probe)
    assert spec and spec.loader, f"{probe} is not a Python file"
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def probe_cure(script: str, table: str, weights: str) -> Figures:
    probe, figures = load(script), {}

    def work() -> None:
        rows = pq.read_table(table)
        labels, images = probe.Labels(rows), probe.Images(rows)
        vit = probe.stage_one(probe.load_vit(weights), images, labels, 4, 2, 0.005)
        found = probe.stage_two(vit, *probe.token_bank(vit, images, len(rows), 3), labels, 20, 0.01)
        figures["all"] = float(labels.score(found).split()[1])

    seconds = timed(work)
    return figures | {"seconds": seconds}


def probe_step(script: str, table: str, weights: str, epochs: str) -> Figures:
    """The difference between a longer and a shorter stage II, on random tokens and with no C2P."""
    probe: Any = load(script)
    vit, labels = probe.load_vit(weights), probe.Labels(pq.read_table(table, columns=["label", "truth"]))
    rows, (tokens, width) = len(labels.y), vit["pos_embed"].shape[1:]
    bank = torch.randn(2 * rows, tokens, width, dtype=probe.HALF), torch.randn(2 * rows, width)
    probe.clusters_to_prototypes = lambda x, _, count: x[:count]

    def seconds(count: int) -> float:
        return timed(lambda: probe.stage_two(vit, *bank, labels, count, 0.01))

    _, short, long = seconds(1), seconds(1), seconds(1 + int(epochs))
    return {"seconds": (long - short) / (int(epochs) * max(1, rows // probe.BATCH))}


def probe_ward(script: str, table: str, count: str) -> Figures:
    """In TF32, so it is not exact."""
    probe = load(script)
    points = torch.tensor(read_embeddings(Path(table)))
    probe.ward(points, int(count))
    return {"seconds": timed(lambda: probe.ward(points, int(count)))}


PEERS: list[Callable[..., Figures]] = [timm_alone, timm_from_files, probe_cure, probe_step, probe_ward]

if __name__ == "__main__":
    print(json.dumps({peer.__name__: peer for peer in PEERS}[sys.argv[1]](*sys.argv[2:])))
