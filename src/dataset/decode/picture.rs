//! What every format's decoder makes.

use anyhow::{Result, ensure};
use image::metadata::Orientation;
use image::{DynamicImage, Rgb, RgbImage};

pub const MOST_PIXELS: u64 = 256_000_000;

pub struct Picture {
    pub pixels: RgbImage,
    /// The file's own width and height, upright, and how many of its pixels make one of `pixels` along a side.
    pub size: (usize, usize),
    pub shrunk_by: usize,
}

impl Picture {
    pub fn whole(image: DynamicImage) -> Self {
        let size = (image.width() as usize, image.height() as usize);
        Self { pixels: if image.color().has_alpha() { on_white(image) } else { image.into_rgb8() }, size, shrunk_by: 1 }
    }
}

/// JPEG always puts a signature before its EXIF data, and some writers of other formats do too.
pub fn orientation_in(exif: &[u8]) -> Option<Orientation> {
    Orientation::from_exif_chunk(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif))
}

pub fn check_size(width: usize, height: usize) -> Result<()> {
    ensure!(width > 0 && height > 0, "it has no pixels");
    ensure!(
        width as u64 * height as u64 <= MOST_PIXELS,
        "{width} x {height} is over the limit of {} megapixels",
        MOST_PIXELS / 1_000_000
    );
    Ok(())
}

pub fn times(a: u8, b: u8) -> u8 {
    ((u32::from(a) * u32::from(b) + 127) / 255) as u8
}

fn on_white(image: DynamicImage) -> RgbImage {
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [r, g, b, alpha] = image.get_pixel(x, y).0;
        Rgb([r, g, b].map(|value| times(value, alpha) + (255 - alpha)))
    })
}
