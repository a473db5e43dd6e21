"""The programs that newkind is timed against: `python peers.py NAME SOURCE OUT [ARGUMENT]`.

Each reads its source, writes Parquet, and prints the seconds that took. Its imports are not counted.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from inputs import Matrix, embedding_column, read_embeddings

MODEL = "vit_base_patch16_224.dino"
BATCH = 8

Job = Callable[[Path], pa.Table]


def embedder(load: Callable[[], Callable[[Matrix], Matrix]]) -> Job:
    from PIL import Image
    from timm.data import create_transform

    def job(folder: Path) -> pa.Table:
        model, view = load(), create_transform(224, interpolation="bicubic", crop_pct=0.875)
        files = sorted(folder.glob("*.jpg"))
        batches = (files[start : start + BATCH] for start in range(0, len(files), BATCH))
        features = [model(np.stack([view(Image.open(file).convert("RGB")) for file in batch])) for batch in batches]
        return pa.table({"id": [file.name for file in files], "embedding": embedding_column(np.concatenate(features))})

    return job


def timm_f32(_: str) -> Job:
    import timm
    import torch

    def load() -> Callable[[Matrix], Matrix]:
        model = timm.create_model(MODEL, pretrained=True).eval().requires_grad_(False)
        return lambda pixels: model(torch.from_numpy(pixels)).numpy()

    return embedder(load)


def export_int8(path: Path) -> None:
    """Done once, and not timed."""
    import timm
    import torch
    from onnxruntime.quantization import quantize_dynamic

    model, plain = timm.create_model(MODEL, pretrained=True).eval(), path.with_suffix(".f32.onnx")
    example = (torch.zeros(BATCH, 3, 224, 224),)
    torch.onnx.export(model, example, plain, input_names=["x"], dynamic_shapes=({0: "batch"},), verbose=False)
    quantize_dynamic(plain, path, op_types_to_quantize=["MatMul", "Gemm"])


def onnx_int8(model: str) -> Job:
    import onnxruntime

    def load() -> Callable[[Matrix], Matrix]:
        session = onnxruntime.InferenceSession(model)
        return lambda pixels: session.run(None, {"x": pixels})[0]

    return embedder(load)


def clusterer(partition: Callable[[Matrix], Matrix]) -> Job:
    return lambda file: pa.table({"category": partition(read_embeddings(file))})


def scipy_ward(count: str) -> Job:
    from scipy.cluster.hierarchy import fcluster, ward

    return clusterer(lambda x: fcluster(ward(x), int(count), "maxclust"))


def fastcluster_ward(count: str) -> Job:
    from fastcluster import linkage
    from scipy.cluster.hierarchy import fcluster
    from scipy.spatial.distance import squareform

    def partition(x: Matrix) -> Matrix:
        distances = np.sqrt(np.maximum(2 - 2 * squareform(x @ x.T, checks=False), 0))
        return np.asarray(fcluster(linkage(distances, "ward", preserve_input=False), int(count), "maxclust"))

    return clusterer(partition)


def sklearn_kmeans(count: str) -> Job:
    from sklearn.cluster import KMeans

    return clusterer(KMeans(int(count), random_state=0).fit_predict)


def sklearn_gmm(count: str) -> Job:
    from sklearn.mixture import GaussianMixture

    return clusterer(GaussianMixture(int(count), covariance_type="diag", random_state=0).fit_predict)


def sklearn_spectral(count: str) -> Job:
    from sklearn.cluster import SpectralClustering

    # Its default solver, ARPACK, factorises the graph, which takes minutes at this size.
    model = SpectralClustering(int(count), affinity="nearest_neighbors", eigen_solver="lobpcg", random_state=0)
    return clusterer(model.fit_predict)


PEERS = [timm_f32, onnx_int8, scipy_ward, fastcluster_ward, sklearn_kmeans, sklearn_gmm, sklearn_spectral]

if __name__ == "__main__":
    name, source, out, argument = sys.argv[1:]
    job = {peer.__name__: peer for peer in PEERS}[name](argument)
    if name == "onnx_int8" and not Path(argument).exists():
        export_int8(Path(argument))
    started = time.perf_counter()
    pq.write_table(job(Path(source)), out)
    print(time.perf_counter() - started)
