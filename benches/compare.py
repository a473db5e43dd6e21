"""newkind beside its peers, on all cores, as Markdown tables. `docs/performance.md` gives the method."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from inputs import ROOT, Matrix, blobs, photos, read_embeddings, write_images
from measure import Measured, measure, print_header, print_row
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

CLUSTERERS = {
    "ward": ["scipy_ward", "fastcluster_ward"],
    "kmeans": ["sklearn_kmeans"],
    "gmm": ["sklearn_gmm"],
    "spectral": ["sklearn_spectral"],
}


def ours(program: Path, stage: str, source: Path, out: Path, settings: list[str]) -> Measured:
    overrides = [f"--set={setting}" for setting in [*settings, "device=cpu"]]
    return measure([program, stage, source, "--out", out, *overrides], out.with_suffix(".cache"))


def peer(name: str, source: Path, out: Path, argument: str) -> Measured:
    result = measure([sys.executable, ROOT / "benches/peers.py", name, source, out, argument], out.parent)
    result.seconds = float(result.stdout.split()[-1])
    return result


def extraction(program: Path, table: Path | None, count: int, precisions: list[str], work: Path) -> None:
    images = photos(table, count)
    folder, model = write_images(work / "images", images), str(program.parent / "dino-int8.onnx")
    # Downloads and the export happen here, untimed.
    few = write_images(work / "few", images[:2])
    ours(program, "extract", few, work / "warm", [])
    peer("onnx_int8", few, work / "warm.parquet", model)

    peers = {name: peer(name, folder, work / f"{name}.parquet", model) for name in ["timm_f32", "onnx_int8"]}
    results = {name: (result, work / f"{name}.parquet") for name, result in peers.items()}
    variants = {precision: [f"extract.precision={precision}"] for precision in precisions}
    variants["int8, no patches"] = ["extract.precision=int8", "extract.patches=none"]
    for name, settings in variants.items():
        results[f"newkind {name}"] = (
            ours(program, "extract", folder, work / name, settings),
            work / name / "cls.parquet",
        )
    reference = read_embeddings(work / "timm_f32.parquet")
    print_header(f"{len(images)} JPEG files", "Images/s", "x timm", "x ONNX", "Peak GB", "Cosine to timm: mean, least")
    for name, (result, file) in results.items():
        cosines = (read_embeddings(file) * reference).sum(1)
        ratios = [f"{other.seconds / result.seconds:.1f}" for other in peers.values()]
        rate, agreement = f"{len(images) / result.seconds:.1f}", f"{cosines.mean():.5f}, {cosines.min():.5f}"
        print_row(name, rate, *ratios, f"{result.gigabytes:.2f}", agreement)


def accuracy(truth: Matrix, categories: Matrix) -> str:
    counts = contingency_matrix(truth, categories)
    return f"{100 * counts[linear_sum_assignment(-counts)].sum() / len(truth):.1f}"


def clustering(program: Path, table: Path | None, rows: int, work: Path) -> None:
    data = (pq.read_table(table) if table else blobs(rows, 768, 100)).slice(0, rows)
    source, truth = work / "embeddings.parquet", np.array(data["truth"])
    pq.write_table(data.select(["id", "embedding"]), source)
    count = str(len(set(truth)))
    print_header(f"{len(data)} rows", "Peer", "Seconds: ours, peer", "Ratio", "Peak GB", "All", "Adjusted Rand")
    for method, names in CLUSTERERS.items():
        settings = [f"classes={count}", f"cluster.method={method}"]
        ours(program, "finetune", source, work / method, settings)
        result = ours(program, "cluster", source, work / method, settings)
        found = np.array(pq.read_table(work / method / "assignments.parquet")["category"])
        for name in names:
            other = peer(name, source, work / "peer.parquet", count)
            theirs = np.array(pq.read_table(work / "peer.parquet")["category"])
            print_row(
                method,
                name,
                f"{result.seconds:.2f}, {other.seconds:.2f}",
                f"{other.seconds / result.seconds:.1f}",
                f"{result.gigabytes:.2f}, {other.gigabytes:.2f}",
                f"{accuracy(truth, found)}, {accuracy(truth, theirs)}",
                f"{adjusted_rand_score(found, theirs):.4f}",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--images", type=Path, help="a table in the Hugging Face layout; default: the demo")
    parser.add_argument("--embeddings", type=Path, help="a table with id, embedding and truth; default: random blobs")
    parser.add_argument("--count", type=int, default=400, help="images to extract; 0 leaves that part out")
    parser.add_argument("--rows", type=int, default=16_000, help="rows to cluster; 0 leaves that part out")
    parser.add_argument("--precisions", nargs="+", default=["f32", "int8"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        if arguments.count:
            extraction(arguments.program, arguments.images, arguments.count, arguments.precisions, Path(work))
        if arguments.rows:
            clustering(arguments.program, arguments.embeddings, arguments.rows, Path(work))


if __name__ == "__main__":
    main()
