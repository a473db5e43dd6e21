"""Every command through make, the command line and the library, on inputs of awkward sizes."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from inputs import ROOT, blobs, photos, write_images
from measure import measure, print_header, print_row
from PIL import Image

STAGES = ["extract", "finetune", "cluster", "evaluate"]


def sources(table: Path | None, work: Path) -> dict[str, tuple[Path, int]]:
    """Each with its number of classes."""
    images, grain = photos(table, 100), np.random.default_rng(0).integers(-6, 7, (3000, 4000, 3), np.int16)
    large = [Image.fromarray((image.resize((4000, 3000)) + grain).clip(0, 255).astype("u1")) for image in images[:40]]
    small = [image.resize((32, 32)) for image in images]
    found = {
        "20 images": (write_images(work / "few", images[:20], classes=2), 4),
        "40 photos of 12 megapixels": (write_images(work / "large", large, classes=3), 6),
        "100 PNGs of 32 pixels": (write_images(work / "small", small, "png", classes=3), 6),
    }
    for rows, width, classes in [(10_000, 384, 50), (5_000, 4096, 50), (20_000, 768, 1000)]:
        file = work / f"{width}.parquet"
        pq.write_table(blobs(rows, width, classes), file)
        found[f"{rows} x {width}, {classes} classes"] = file, classes
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--images", type=Path, help="a table in the Hugging Face layout; default: the demo")
    parser.add_argument("--only", default="", help="just the inputs whose names hold this")
    arguments = parser.parse_args()
    print_header("Seconds", *STAGES, "status", "run", "gc", "Peak GB", "make, cold", "Library, cold")
    with tempfile.TemporaryDirectory() as folder:
        for i, (name, (source, classes)) in enumerate(sources(arguments.images, Path(folder)).items()):
            if arguments.only not in name:
                continue
            work, setting = Path(folder, str(i)), f"classes={classes}"
            target: list[str | Path] = [source, "--out", work / "cli", "--set", setting]
            steps = [measure([arguments.program, verb, *target], work / "a") for verb in [*STAGES, "status", "run"]]
            steps.append(measure([arguments.program, "gc", "--all"], work / "a"))
            variables = [f"DATA={source}", f"OUT={work / 'make'}", f"SET={setting}"]
            make = measure(["make", "-C", ROOT, "extract", "train", "evaluate", *variables], work / "b")
            library = measure([arguments.program.parent / "examples/run", source, work / "lib", setting], work / "c")
            peak = f"{max(step.gigabytes for step in steps):.2f}"
            times = [f"{step.seconds:.2f}" for step in [*steps, make, library]]
            print_row(name, *times[:-2], peak, *times[-2:])


if __name__ == "__main__":
    main()
