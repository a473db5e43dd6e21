"""From images to their pretrained embeddings."""

from collections.abc import Iterable, Mapping
from io import BytesIO
from os import PathLike

import numpy as np
import numpy.typing as npt

from newkind import _native
from newkind._progress import Progress
from newkind._settings import overrides


def as_file(image: object) -> str | PathLike[str] | bytes:
    """A path or a file's bytes as it is, and anything else as a PNG."""
    if isinstance(image, str | PathLike | bytes):
        return image
    # Only those who pass pixels need Pillow.
    from PIL import Image, ImageOps

    if not isinstance(image, Image.Image):
        pixels = np.asarray(image)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in [(), (3,), (4,)]:
            raise TypeError(
                "an image is a path, a file's bytes, a Pillow image, or uint8 pixels of the shape (height, width) or "
                f"(height, width, 3 or 4); this {type(image).__name__} is {pixels.dtype} of the shape {pixels.shape}"
            )
        image = Image.fromarray(pixels)
    upright, file = ImageOps.exif_transpose(image), BytesIO()
    fits_png = upright.mode in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
    (upright if fits_png else upright.convert("RGB")).save(file, "PNG", compress_level=0)
    return file.getvalue()


def embed(
    images: Iterable[object],
    model: str | PathLike[str] | None = None,
    *,
    device: str | None = None,
    settings: Mapping[str, object] | None = None,
    progress: bool | None = None,
) -> npt.NDArray[np.float32]:
    """A row of length 1 for each image, in order: what `newkind extract` gives.

    An image is a path, a file's bytes, a Pillow image or an array of uint8 pixels. `model` is "dino-vitb16" (the
    default), "dinov2-base", "dinov2-small", a hub id or a folder. Embeddings are cached by the images' contents.
    """
    is_one_array = isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (3, 4)
    if isinstance(images, str | PathLike | bytes) or is_one_array:
        raise TypeError("embed takes a list of images; for a folder, pass sorted(Path(folder).glob('*.jpg'))")
    asked = overrides(settings, model=model, device=device)
    values, width = _native.embed([as_file(image) for image in images], asked, Progress(progress))
    return np.frombuffer(values, np.float32).reshape(-1, width)
