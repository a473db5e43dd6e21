//! The square of pixels that the model sees of an image.

use anyhow::Result;
use rand::RngExt;

use super::decode::decode;
use crate::config::Fit;
use crate::kernels::{Picture, Span, seeded};
use crate::store::Digest;

/// A JPEG is decoded at no less than this multiple of the size that it is resized to.
const OVERSAMPLING: usize = 2;

/// View 0 is the centre. The others are random crops, seeded by the image's content; the odd ones are mirrored.
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub size: usize,
    pub fit: Fit,
    pub number: usize,
    pub seed: u32,
}

impl View {
    /// The side that an image is resized to before cropping: 256 for a view of 224.
    fn frame(self) -> usize {
        if self.fit != Fit::Crop && self.number == 0 { self.size } else { self.size * 8 / 7 }
    }

    /// Along one side: where what is seen starts in the resized image and in the view, and how long it is.
    fn seen(self, resized: usize, rng: &mut impl RngExt) -> [usize; 3] {
        let (room, len) = (resized.abs_diff(self.size), resized.min(self.size));
        // The centre rounds as torchvision's does. One pixel to the side is a cosine of only 0.99.
        let offset =
            if self.number == 0 { (room as f64 / 2.0).round_ties_even() as usize } else { rng.random_range(0..=room) };
        if resized > self.size { [offset, 0, len] } else { [0, offset, len] }
    }

    /// This view of the image in `bytes`, prepared for a CPU or a GPU.
    pub fn picture(self, bytes: &[u8], digest: Digest, on_cpu: bool) -> Result<Picture> {
        let decoded = decode(bytes, OVERSAMPLING * self.frame())?;
        let (width, height) = decoded.size;
        let fitted = |side: usize| match self.fit {
            Fit::Crop => width.min(height),
            Fit::Pad => width.max(height),
            Fit::Stretch => side,
        };
        let mut rng = seeded(self.seed, format!("view {} of {digest}", self.number));
        // Only the part that is seen is resized. The filter still reads past its edges, as if all had been.
        let spans = [(width, decoded.pixels.width()), (height, decoded.pixels.height())].map(|(side, size)| {
            let resized = (side * self.frame() / fitted(side)).max(1);
            let ([from, to, len], whole) = (self.seen(resized, &mut rng), side as f64 / decoded.shrunk_by as f64);
            let start = from as f64 * whole / resized as f64;
            let extent = (len as f64 * whole / resized as f64).min((whole - start).next_down());
            Span { size: size as usize, start, extent, to, len }
        });
        let (mirrored, linear) = (self.number % 2 == 1, self.fit == Fit::Stretch);
        Picture { pixels: decoded.pixels.into_raw(), spans, mirrored, linear, side: self.size }.prepared(on_cpu)
    }
}

#[cfg(test)]
mod tests {
    use image::{ImageFormat, Rgb, RgbImage};

    use super::*;

    /// A view of an image whose red is its column and whose green is its row.
    fn view(width: u32, height: u32, fit: Fit, number: usize, seed: u32) -> Vec<[u8; 3]> {
        let mut bytes = std::io::Cursor::new(Vec::new());
        RgbImage::from_fn(width, height, |x, y| Rgb([x as u8, y as u8, 0]))
            .write_to(&mut bytes, ImageFormat::Png)
            .unwrap();
        let picture = View { size: 28, fit, number, seed }.picture(bytes.get_ref(), Digest::of(bytes.get_ref()), true);
        picture.unwrap().pixels.as_chunks().0.to_vec()
    }

    #[test]
    fn the_centre_is_torchvisions() {
        // CenterCrop(28) starts at int(round((side - 28) / 2)).
        for (width, left) in [(41, 6), (43, 8), (44, 8)] {
            let pixels = view(width, 32, Fit::Crop, 0, 0);
            assert_eq!((pixels[0], pixels[28 * 28 - 1]), ([left, 2, 0], [left + 27, 29, 0]));
        }
    }

    #[test]
    fn padding_keeps_the_whole_frame() {
        let pixels = view(28, 14, Fit::Pad, 0, 0);
        assert_eq!((pixels[0], pixels[7 * 28], pixels[21 * 28 - 1]), ([124, 116, 104], [0, 0, 0], [27, 13, 0]));
    }

    #[test]
    fn stretching_fills_the_view_with_the_whole_frame() {
        let pixels = view(28, 7, Fit::Stretch, 0, 0);
        assert_eq!((pixels[0], pixels[28 * 28 - 1]), ([0, 0, 0], [27, 6, 0]));
    }

    #[test]
    fn random_views_follow_the_seed_and_odd_ones_are_mirrored() {
        let [first, again, other] = [0, 0, 1].map(|seed| view(200, 32, Fit::Crop, 1, seed));
        assert!(first == again && first != other);
        assert_eq!(first[0][0], first[27][0] + 27);
    }

    #[test]
    fn any_shape_can_be_viewed() {
        for (width, height) in [(1, 1), (1, 900), (900, 1), (33, 77)] {
            for (fit, number) in
                [(Fit::Crop, 0), (Fit::Crop, 1), (Fit::Pad, 0), (Fit::Pad, 2), (Fit::Stretch, 0), (Fit::Stretch, 1)]
            {
                assert!(view(width, height, fit, number, 0).iter().any(|pixel| pixel[2] == 0));
            }
        }
    }
}
