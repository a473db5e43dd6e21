import subprocess
import sys
from pathlib import Path

import newkind
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image


def test_run_is_the_commands_run(photos, command):
    run = newkind.run("photos", classes=4, model="model", settings={"finetune.trial": False})
    found = {(row["id"].split("/")[1].split("-")[0], row["category"][:3]) for row in run.assignments.to_pylist()}
    assert found == {("red", "red"), ("green", "gre"), ("blue", "new"), ("yellow", "new")}
    assert run.categories.num_rows == 4 and run.metrics["rows_new"] == 16 and (run.out / "report.html").exists()

    said = command("run", "photos", "--set=classes=4", "--set=backbone.model=model", "--set=finetune.trial=false")
    assert Path(said["out"]).absolute() == run.out and {stage["outcome"] for stage in said["stages"]} == {"fresh"}
    Path("photos/broken.png").touch()
    with pytest.warns(UserWarning, match="broken.png"):
        assert run.predict("photos")["category"].equals(run.assignments["category"])


def test_embed_gives_extracts_rows_for_every_kind_of_image(photos):
    run = newkind.run("photos", model="model", until="extract")
    expected = np.stack(pq.read_table(run.out / "cls.parquet")["embedding"].to_numpy())
    for kind in [str, Path, Path.read_bytes, Image.open, lambda path: np.asarray(Image.open(path))]:
        assert np.array_equal(newkind.embed(map(kind, photos), "model"), expected)
    assert newkind.embed([], "model").shape == (0, 32)

    turned = Image.Exif()
    turned[0x0112] = 6
    Image.open(photos[0]).rotate(90, expand=True).save("turned.png", exif=turned)
    assert np.array_equal(newkind.embed(["turned.png", Image.open("turned.png")], "model"), expected[[0, 0]])


def test_mistakes_raise_the_usual_exceptions(photos):
    for call, exception, says in [
        (lambda: newkind.run("nowhere"), FileNotFoundError, "nowhere"),
        (lambda: newkind.run("photos"), ConnectionError, "HF_HUB_OFFLINE"),
        (lambda: newkind.run("photos", until="train"), ValueError, "finetune"),
        (lambda: newkind.embed("photos", "model"), TypeError, "a list of images"),
        (lambda: newkind.embed([np.zeros((3, 9, 9))], "model"), TypeError, "uint8"),
        (lambda: newkind.embed([photos[0], "lost.png"], "model"), ValueError, r"number 1 \(lost.png\)"),
    ]:
        with pytest.raises(exception, match=says):
            call()


def test_the_command_fails_as_the_binary_does():
    ended = subprocess.run([sys.executable, "-m", "newkind", "run", "nowhere"], capture_output=True, text=True)
    assert ended.returncode == 1 and ended.stderr.startswith("error: cannot open the source")
