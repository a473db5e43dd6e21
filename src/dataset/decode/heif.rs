//! HEIC and AVIF, through the system's libheif in a build with the `heif` feature.

use anyhow::Result;
use image::DynamicImage;

pub fn is_heif(head: &[u8]) -> bool {
    const BRANDS: [&[u8]; 5] = [b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypavif", b"ftypavis"];
    head.get(4..12).is_some_and(|brand| BRANDS.contains(&brand))
}

#[cfg(not(feature = "heif"))]
pub fn decode(_: &[u8]) -> Result<DynamicImage> {
    anyhow::bail!(
        "this build reads no HEIC or AVIF; install libheif and build with `--features heif`, or convert it to JPEG"
    )
}

/// libheif turns the picture upright itself.
#[cfg(feature = "heif")]
pub fn decode(bytes: &[u8]) -> Result<DynamicImage> {
    use std::sync::LazyLock;

    use anyhow::Context;
    use libheif_rs::{ColorSpace, HeifContext, LibHeif, RgbChroma};

    static LIBRARY: LazyLock<LibHeif> = LazyLock::new(LibHeif::new);
    let (library, file) = (&*LIBRARY, HeifContext::read_from_bytes(bytes)?);
    let handle = file.primary_image_handle()?;
    super::check_size(handle.width() as usize, handle.height() as usize)?;
    let image = library.decode(&handle, ColorSpace::Rgb(RgbChroma::Rgba), None)?;
    let plane = image.planes().interleaved.context("it has no colour plane")?;
    let values = plane.data.chunks(plane.stride).flat_map(|line| &line[..4 * plane.width as usize]).copied().collect();
    Ok(image::RgbaImage::from_raw(plane.width, plane.height, values).context("it has too few lines")?.into())
}
