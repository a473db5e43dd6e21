//! What every format's decoder makes.

use anyhow::{Result, ensure};
use image::{DynamicImage, Rgb, RgbImage};

use super::levels::{Scale, shown};

pub const MOST_PIXELS: u64 = 256_000_000;

pub const DAMAGED: &str = "the file is damaged or cut short";

pub struct Picture {
    pub pixels: RgbImage,
    /// The file's own width and height, upright, and how many of its pixels make one of `pixels` along a side.
    pub size: (usize, usize),
    pub shrunk_by: usize,
}

impl Picture {
    pub fn whole(image: DynamicImage) -> Self {
        let size = (image.width() as usize, image.height() as usize);
        let (bands, has_alpha) = (usize::from(image.color().channel_count()), image.color().has_alpha());
        let deep = image.as_flat_samples_u16().map(|flat| {
            let sample = |pixel: usize, band: usize| f32::from(flat.samples[pixel * bands + band]);
            shown((image.width(), image.height()), (bands, has_alpha), Scale::Unsigned, &sample)
        });
        let image = deep.unwrap_or(image);
        Self { pixels: if has_alpha { on_backdrop(image) } else { image.into_rgb8() }, size, shrunk_by: 1 }
    }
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

/// On white, unless nothing would show there.
fn on_backdrop(image: DynamicImage) -> RgbImage {
    const NEARLY_WHITE: u8 = 240;
    let image = image.into_rgba8();
    let on = |backdrop: u8| {
        RgbImage::from_fn(image.width(), image.height(), |x, y| {
            let [r, g, b, alpha] = image.get_pixel(x, y).0;
            Rgb([r, g, b].map(|value| times(value, alpha) + times(backdrop, 255 - alpha)))
        })
    };
    Some(on(255)).filter(|picture| picture.iter().any(|&value| value < NEARLY_WHITE)).unwrap_or_else(|| on(0))
}
