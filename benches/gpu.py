"""newkind on a GPU beside its peers, a line of Markdown at a time. `docs/gpu.md` describes each part."""

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
from gpu_runs import Bench, Failed, linked
from inputs import ROOT, read_embeddings
from measure import print_header, print_row
from PIL import Image

PART_SECONDS = 300
NO_PROBE = "no --probe"


def unit_tests() -> Path:
    build = ["cargo", "test", "--release", "--locked", "--features", "cuda", "--target-dir", "target-cuda", "--lib"]
    lines = subprocess.check_output([*build, "--no-run", "--message-format", "json"], cwd=ROOT, text=True).splitlines()
    return Path(next(path for line in reversed(lines) if (path := json.loads(line).get("executable"))))


def kernels(tests: Path, bench: Bench) -> None:
    printed = bench.call([*bench.under, tests, "cuda"])
    print_row("Kernels against the CPU", printed.strip().splitlines()[-1], "", "all pass")


def sanitizer(tests: Path, bench: Bench) -> None:
    if not shutil.which("compute-sanitizer"):
        raise Failed("compute-sanitizer is not on the path")
    for tool in ["memcheck", "racecheck"]:
        # One test runs out of memory on purpose.
        checked: list[str | Path] = [tests, "kernels::cuda", "--skip", "out_of_memory", "--test-threads", "1"]
        printed = bench.call(["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *checked])
        print_row(f"compute-sanitizer's {tool}", printed.strip().splitlines()[-1].strip("= "), "", "clean")


def cure(seeds: int, bench: Bench) -> None:
    runs = []
    for seed in range(seeds):
        runs.append(bench.pipeline("cure", f"seed={seed}"))
        stages = ", ".join(f"{stage['stage']} {stage['seconds']:.1f}" for stage in runs[-1].summary["stages"])
        print_row(f"CURE, seed {seed}", f"All {runs[-1].all:.1f} in {runs[-1].seconds:.1f} s ({stages})", "", "")
    peer = bench.peer("probe_cure", *bench.probe_inputs(runs[0])) if bench.probe else None
    ours = f"All {statistics.mean(run.all for run in runs):.1f} in {statistics.mean(run.seconds for run in runs):.1f} s"
    theirs = f"All {peer['all']:.1f} in {peer['seconds']:.1f} s" if peer else NO_PROBE
    print_row("CURE, the mean", ours, theirs, "84.5 in 45 s")


def model(bench: Bench) -> None:
    """Small files cost next to nothing to decode, and the difference of two runs leaves out the start."""
    files = bench.files()
    few = linked(files[::5], bench.data / "train", bench.work / "few")
    bare = ["extract.patches=none", "source.label_depth=0"]
    short, long = (bench.ours("extract", folder, *bare).stage("extract") for folder in [few, bench.data / "train"])
    rate, peer = (len(files) - len(files[::5])) / (long - short), bench.peer("timm_alone", min(len(files), 25_600))
    print_row("The model, images/s", f"{rate:.0f}", f"{peer['rate']:.0f} (compiled timm)", "1.3x")


def jpeg(bench: Bench) -> None:
    files, folder = bench.files()[:20_000], bench.work / "jpeg"
    folder.mkdir()
    for i, file in enumerate(files[:1000]):
        Image.open(file).convert("RGB").resize((500, 375), Image.Resampling.BICUBIC).save(folder / f"{i:05}.jpg")
    # Bytes after a JPEG's end make it another file, which is computed again.
    for i in range(1000, len(files)):
        (folder / f"{i:05}.jpg").write_bytes((folder / f"{i % 1000:05}.jpg").read_bytes() + str(i).encode())
    ran = bench.ours("extract", folder, "extract.patches=none")
    peer = bench.peer("timm_from_files", folder, bench.work / "timm.parquet")
    ours, theirs = (f"{len(files) / seconds:.0f}" for seconds in [ran.seconds, peer["seconds"]])
    print_row("JPEG files to Parquet, images/s", ours, f"{theirs} (timm with a DataLoader)", "2x")
    cosines = (read_embeddings(ran.out / "cls.parquet") * read_embeddings(bench.work / "timm.parquet")).sum(1)
    print_row("Cosine to timm: mean, least", f"{cosines.mean():.5f}, {cosines.min():.5f}", "", "0.999")


def step(epochs: int, bench: Bench) -> None:
    alone = ["cure.tune_epochs=0", "cure.c2p_every=1000000", "finetune.views=2", "extract.patches=none"]
    short, long = (bench.pipeline("cure", *alone, f"finetune.epochs={count}") for count in [1, 1 + epochs])
    seconds = (long.stage("finetune") - short.stage("finetune")) / (epochs * max(1, short.summary["rows"] // 128))
    peer = bench.peer("probe_step", *bench.probe_inputs(short), min(epochs, 10)) if bench.probe else None
    print_row(
        "A stage II step, ms", f"{1e3 * seconds:.3f}", f"{1e3 * peer['seconds']:.3f}" if peer else NO_PROBE, "half"
    )


def ward(bench: Bench) -> None:
    bare = ["source.label_depth=0", f"classes={len(list((bench.data / 'train').iterdir()))}", "extract.patches=none"]
    first = bench.ours("cluster", bench.data / "train", *bare, "cluster.method=ward")
    # The second time, the kernels are compiled.
    ran = bench.ours("cluster", bench.data / "train", *bare, "cluster.method=ward", "--force", "cluster", out=first.out)
    count = bare[1].partition("=")[2]
    peer = bench.peer("probe_ward", bench.probe, ran.out / "cls.parquet", count) if bench.probe else None
    theirs = f"{peer['seconds']:.2f} (not exact)" if peer else NO_PROBE
    print_row("Ward, as the whole cluster stage, s", f"{ran.stage('cluster'):.2f}", theirs, "1")


def sepnet(bench: Bench) -> None:
    ran = bench.pipeline("sepnet")
    test = ran.summary["metrics"]["test"]
    ours = f"All {100 * test['all']:.1f}, NTR {100 * test['ntr']:.1f} in {ran.seconds:.0f} s"
    print_row("SEPNet, on the test split", ours, "All 67.05, NTR 12.53 (its paper)", "75 and 3 in 120 s")


def simgcd(bench: Bench) -> None:
    ran = bench.pipeline("simgcd")
    print_row("SimGCD", f"All {ran.all:.1f} in {ran.seconds:.0f} s", "All 80.1 (its paper)", "78.1")


def dinov2(bench: Bench) -> None:
    ran = bench.pipeline("cure", "backbone.model=dinov2-base", "cure.tune_lr=0.001")
    print_row("CURE on DINOv2-base", f"All {ran.all:.1f} in {ran.seconds:.0f} s", "All 91.5 (published)", "92")


def capped(bench: Bench) -> None:
    whole, small = bench.pipeline("cure"), bench.pipeline("cure", "memory.gpu=15GB")
    ours, theirs = (f"All {run.all:.1f} in {run.seconds:.0f} s" for run in [small, whole])
    print_row("CURE as on a 16 GB card", ours, f"{theirs} (the whole card)", "within 1")


def categories(table: Path) -> dict[str, str]:
    rows = pq.read_table(table)
    return dict(zip(rows["id"].to_pylist(), rows["category"].to_pylist(), strict=True))


def resume(bench: Bench) -> None:
    calm, out = bench.pipeline("cure"), bench.fresh_folder()
    attempts = [bench.pipeline("cure", out=out, kill_after=share * calm.seconds) for share in [0.35, 0.5]]
    kills, ran = sum(attempt.summary is None for attempt in attempts), bench.pipeline("cure", out=out)
    is_same = (calm.out / "embeddings.parquet").read_bytes() == (ran.out / "embeddings.parquet").read_bytes()
    print_row(
        f"Killed {kills} times and resumed",
        "the same bits" if is_same else f"other bits, All {ran.all:.1f}",
        "",
        "ends",
    )

    files = bench.files("test")
    source, found = linked(files[:: max(1, len(files) // 500)], bench.data / "test", bench.work / "new"), []
    for device in ["cuda", "cpu"]:
        table = bench.work / f"{device}.parquet"
        bench.call([*bench.under, bench.program, "predict", ran.out, source, "--out", table, f"--set=device={device}"])
        found.append(categories(table))
    same = statistics.mean(found[1][name] == category for name, category in found[0].items())
    print_row(f"The same category on a CPU, of {len(found[0])}", f"{same:.1%}", "", "99.5%")


def main() -> None:
    names = "kernels cure model jpeg step ward sepnet simgcd dinov2 capped resume sanitizer".split()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--data", type=Path, required=True, help="CIFAR-100, as class folders in train/ and test/")
    parser.add_argument("--probe", type=Path, help="the PyTorch probe of CURE, to time beside it")
    parser.add_argument("--tests", type=Path, help="the library's built tests, where cargo cannot build them")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=40, help="over which a step is timed")
    parser.add_argument("--set", action="append", default=[], help="a setting for every run, to try the parts out")
    parser.add_argument("--under", default="", help="a command that newkind is to run under")
    arguments = parser.parse_args()
    tests = arguments.tests or (unit_tests() if {"kernels", "sanitizer"} & set(arguments.parts) else Path())
    parts: dict[str, Callable[[Bench], None]] = {
        "kernels": partial(kernels, tests),
        "sanitizer": partial(sanitizer, tests),
        "cure": partial(cure, arguments.seeds),
        "step": partial(step, arguments.epochs),
        **{part.__name__: part for part in [model, jpeg, ward, sepnet, simgcd, dinov2, capped, resume]},
    }
    failed = []
    print_header("What", "newkind", "Peer", "Goal")
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as work:
            under, deadline = shlex.split(arguments.under), time.monotonic() + PART_SECONDS
            bench = Bench(
                arguments.program, arguments.data, Path(work), under, arguments.set, arguments.probe, deadline
            )
            try:
                parts[name](bench)
            except Failed as error:
                failed.append(name)
                print(f"\n{name} failed: {error}\n", flush=True)
    if failed:
        raise SystemExit(f"these parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
