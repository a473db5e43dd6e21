"""The cached pipeline."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from newkind import _native
from newkind._progress import Progress
from newkind._settings import overrides

Place = str | PathLike[str]


def read(file: Path) -> pa.Table:
    with pq.ParquetFile(file) as table:
        return table.read()


@dataclass(frozen=True)
class Run:
    """A run's output folder, and what `newkind run --json` prints of it. Its tables are read at each use."""

    out: Path
    summary: dict[str, Any] = field(repr=False)

    @property
    def assignments(self) -> pa.Table:
        """`id`, `label`, `category`, `is_new` and `confidence`."""
        return read(self.out / "assignments.parquet")

    @property
    def categories(self) -> pa.Table:
        """`category`, `kind`, `size`, `labelled`, `unlabelled` and `nearest_known`."""
        return read(self.out / "categories.parquet")

    @property
    def embeddings(self) -> pa.Table:
        """`id`, `label`, and `embedding` under the trained model."""
        return read(self.out / "embeddings.parquet")

    @property
    def metrics(self) -> dict[str, Any] | None:
        """None if the run stopped before `evaluate`."""
        metrics: dict[str, Any] | None = self.summary["metrics"]
        return metrics

    def predict(
        self, source: Place, *, settings: Mapping[str, object] | None = None, progress: bool | None = None
    ) -> pa.Table:
        """Sorts an image, a folder or a Parquet table into this run's categories, as `newkind predict` does."""
        with TemporaryDirectory() as folder:
            table = Path(folder, "predictions.parquet")
            if skipped := _native.predict(self.out, source, table, overrides(settings), Progress(progress)):
                warnings.warn(f"{len(skipped)} rows could not be read, such as {skipped[0]}", stacklevel=2)
            return read(table)


def run(
    source: Place,
    *,
    classes: int | Literal["auto"] | None = None,
    method: str | None = None,
    model: Place | None = None,
    seed: int | None = None,
    device: str | None = None,
    settings: Mapping[str, object] | None = None,
    labels: Place | None = None,
    data: Place | None = None,
    out: Place | None = None,
    until: str = "report",
    force: str | Sequence[str] = (),
    progress: bool | None = None,
) -> Run:
    """Does what `newkind run` does, into the same folder and through the same cache.

    `source` is a folder of images, a Parquet table or a pipeline (.toml), whose own source `data` replaces. `settings`
    takes any setting by its key. `until` is the last stage to run, and the stages in `force` are computed afresh.
    """
    asked = overrides(settings, classes=classes, method=method, model=model, seed=seed, device=device)
    forced = [force] if isinstance(force, str) else list(force)
    summary = json.loads(_native.run([source, data, labels, out], asked, until, forced, Progress(progress)))
    if summary["skipped"]:
        listed = Path(summary["out"], "skipped.parquet")
        warnings.warn(f"{sum(summary['skipped'].values())} rows could not be read; {listed} lists them", stacklevel=2)
    return Run(Path(summary["out"]).absolute(), summary)
