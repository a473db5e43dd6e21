//! From samples of more than 8 bits to the 8 that a viewer would show.

use image::{DynamicImage, RgbImage, RgbaImage};

/// The greatest values that sensors give, which they store in 16 bits without scaling them up.
const DEPTHS: [f32; 5] = [255.0, 1023.0, 4095.0, 16383.0, 65535.0];

#[derive(Clone, Copy)]
pub enum Scale {
    /// From 0 to this.
    Upto(f32),
    /// From 0 to the top of the least depth that holds them.
    Unsigned,
    /// These have no agreed black and white, so they run from the least to the greatest.
    Signed,
    /// From 0 to 1 if they lie there, and otherwise as the signed ones.
    Float,
}

impl Scale {
    /// What maps any of `values` to a byte.
    fn fitted(self, values: impl Iterator<Item = f32>) -> impl Fn(f32) -> u8 {
        let (least, most) = values
            .filter(|value| value.is_finite())
            .fold((f32::MAX, f32::MIN), |(least, most), value| (least.min(value), most.max(value)));
        let (black, white) = match self {
            Self::Upto(white) => (0.0, white),
            Self::Unsigned => (0.0, DEPTHS.into_iter().find(|&depth| most <= depth).unwrap_or(most)),
            Self::Float if least >= 0.0 && most <= 1.0 => (0.0, 1.0),
            _ if least == most => (0.0, most),
            Self::Signed | Self::Float => (least, most),
        };
        move |value| {
            (255.0 * (f64::from(value) - f64::from(black)) / (f64::from(white) - f64::from(black))).round() as u8
        }
    }
}

/// `sample` gives a pixel's value in a band. With fewer than three colour bands the first is grey.
pub fn shown(
    (width, height): (u32, u32),
    (bands, has_alpha): (usize, bool),
    scale: Scale,
    sample: &dyn Fn(usize, usize) -> f32,
) -> DynamicImage {
    let colours = if bands - usize::from(has_alpha) >= 3 { [0, 1, 2] } else { [0; 3] };
    let (pixels, place) =
        (0..width as usize * height as usize, |x: u32, y: u32| y as usize * width as usize + x as usize);
    let level = scale.fitted(pixels.clone().flat_map(|pixel| colours.map(|band| sample(pixel, band))));
    let colour = |pixel: usize| colours.map(|band| level(sample(pixel, band)));
    if !has_alpha {
        return RgbImage::from_fn(width, height, |x, y| colour(place(x, y)).into()).into();
    }
    let opacity = scale.fitted(pixels.map(|pixel| sample(pixel, bands - 1)));
    let with_alpha = |pixel: usize| {
        let [r, g, b] = colour(pixel);
        [r, g, b, opacity(sample(pixel, bands - 1))]
    };
    RgbaImage::from_fn(width, height, |x, y| with_alpha(place(x, y)).into()).into()
}
