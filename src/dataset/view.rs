//! The square of pixels that the model sees of an image.

use anyhow::Result;
use fast_image_resize::images::{CroppedImageMut, Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};
use rand::Rng;

use super::decode::decode;
use crate::config::Fit;
use crate::kernels::seeded;
use crate::store::Digest;

/// ImageNet's mean colour, which the model sees as zero.
const PADDING: [u8; 3] = [124, 116, 104];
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

/// Along one side: which pixels of the resized image are seen, and where in the view they go.
struct Span {
    from: usize,
    to: usize,
    len: usize,
}

impl View {
    /// The side that an image is resized to before cropping: 256 for a view of 224.
    fn frame(self) -> usize {
        if self.fit == Fit::Pad && self.number == 0 { self.size } else { self.size * 8 / 7 }
    }

    fn span(self, resized: usize, rng: &mut impl Rng) -> Span {
        let (room, len) = (resized.abs_diff(self.size), resized.min(self.size));
        // The centre rounds as torchvision's does. One pixel to the side is a cosine of only 0.99.
        let offset =
            if self.number == 0 { (room as f64 / 2.0).round_ties_even() as usize } else { rng.random_range(0..=room) };
        if resized > self.size { Span { from: offset, to: 0, len } } else { Span { from: 0, to: offset, len } }
    }

    /// `size` x `size` RGB pixels of the image in `bytes`.
    pub fn render(self, bytes: &[u8], digest: Digest) -> Result<Vec<u8>> {
        let picture = decode(bytes, OVERSAMPLING * self.frame())?;
        let (width, height) = picture.size;
        let fitted = if self.fit == Fit::Crop { width.min(height) } else { width.max(height) };
        let mut rng = seeded(self.seed, format!("view {} of {digest}", self.number));
        // Only the part that is seen is resized. The filter still reads past its edges, as if all had been.
        let [(x, left, across), (y, top, down)] = [width, height].map(|side| {
            let resized = (side * self.frame() / fitted).max(1);
            let (span, extent) = (self.span(resized, &mut rng), side as f64 / picture.shrunk_by as f64);
            let start = span.from as f64 * extent / resized as f64;
            let len = (span.len as f64 * extent / resized as f64).min((extent - start).next_down());
            (span, start, len)
        });

        let source = ImageRef::new(picture.pixels.width(), picture.pixels.height(), &picture.pixels, PixelType::U8x3)?;
        let mut view =
            Image::from_vec_u8(self.size as u32, self.size as u32, PADDING.repeat(self.size.pow(2)), PixelType::U8x3)?;
        let mut target = CroppedImageMut::new(&mut view, x.to as u32, y.to as u32, x.len as u32, y.len as u32)?;
        // Catmull-Rom is Pillow's bicubic.
        let options = ResizeOptions::new()
            .resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom))
            .crop(left, top, across, down);
        Resizer::new().resize(&source, &mut target, &options)?;

        let mut pixels = view.into_vec();
        if self.number % 2 == 1 {
            pixels.as_chunks_mut::<3>().0.chunks_exact_mut(self.size).for_each(<[_]>::reverse);
        }
        Ok(pixels)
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
        let pixels = View { size: 28, fit, number, seed }.render(bytes.get_ref(), Digest::of(bytes.get_ref())).unwrap();
        pixels.as_chunks().0.to_vec()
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
        assert_eq!((pixels[0], pixels[7 * 28], pixels[21 * 28 - 1]), (PADDING, [0, 0, 0], [27, 13, 0]));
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
            for (fit, number) in [(Fit::Crop, 0), (Fit::Crop, 1), (Fit::Pad, 0), (Fit::Pad, 2)] {
                assert!(view(width, height, fit, number, 0).iter().any(|pixel| pixel[2] == 0));
            }
        }
    }
}
