import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

COLOURS = {"red": (200, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 200), "yellow": (200, 200, 20)}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NEWKIND_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def blobs():
    """Six overlapping classes, of which the first three are half labelled. The labels are numbers, with -1."""
    rng, rows = np.random.default_rng(0), np.arange(300)
    X = rng.normal(size=(6, 24))[rows % 6] + 0.8 * rng.normal(size=(300, 24))
    return X, np.where((rows % 6 < 3) & (rows < 150), rows % 6, -1)


@pytest.fixture
def command():
    def call(*arguments):
        return json.loads(subprocess.check_output([Path(sys.executable).with_name("newkind"), *arguments, "--json"]))

    return call


@pytest.fixture
def photos():
    """Fills `photos/`, and `model/` with a tiny random ViT."""
    rng, width = np.random.default_rng(0), 32
    for name, colour in COLOURS.items():
        for i in range(8):
            folder = Path("photos", name if name in ("red", "green") and i % 2 else "_unlabeled")
            folder.mkdir(parents=True, exist_ok=True)
            pixels = (colour + rng.integers(0, 55, (40, 48, 3))).astype("u1")
            Image.fromarray(pixels).save(folder / f"{name}-{i}.png")
    tensors = {"cls_token": rng.normal(0, 0.2, (1, 1, width)), "pos_embed": rng.normal(0, 0.2, (1, 17, width))}
    in_block = {"attn.qkv": 3, "attn.proj": 1, "mlp.fc1": 1, "mlp.fc2": 1}
    layers = {f"blocks.{i}.{name}": (times * width, width) for i in (0, 1) for name, times in in_block.items()}
    for name, shape in {**layers, "patch_embed.proj": (width, 3, 8, 8)}.items():
        tensors |= {f"{name}.weight": rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)}
        tensors |= {f"{name}.bias": np.zeros(shape[0])}
    for name in ["norm", *(f"blocks.{i}.norm{j}" for i in (0, 1) for j in (1, 2))]:
        tensors |= {f"{name}.weight": np.ones(width), f"{name}.bias": np.zeros(width)}
    Path("model").mkdir()
    save_file({name: tensor.astype("f4") for name, tensor in tensors.items()}, "model/model.safetensors")
    Path("model/config.json").write_text('{"num_attention_heads": 2}')
    return sorted(Path("photos").glob("*/*.png"))
