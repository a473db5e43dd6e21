//! From 8-bit pixels to normalised patches.

use anyhow::Result;
use candle_core::{Device, Tensor};
use fast_image_resize::images::{CroppedImageMut, Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};

use crate::kernels::pictures::{PADDING, Patching, Picture};

/// The square of RGB pixels that `picture` stands for.
pub fn render(picture: &Picture) -> Result<Vec<u8>> {
    let ([x, y], side) = (picture.spans, picture.side);
    let source = ImageRef::new(x.size as u32, y.size as u32, &picture.pixels, PixelType::U8x3)?;
    let mut view = Image::from_vec_u8(side as u32, side as u32, PADDING.repeat(side.pow(2)), PixelType::U8x3)?;
    let mut target = CroppedImageMut::new(&mut view, x.to as u32, y.to as u32, x.len as u32, y.len as u32)?;
    // Catmull-Rom is Pillow's bicubic.
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom))
        .crop(x.start, y.start, x.extent, y.extent);
    Resizer::new().resize(&source, &mut target, &options)?;

    let mut pixels = view.into_vec();
    if picture.mirrored {
        pixels.as_chunks_mut::<3>().0.chunks_exact_mut(side).for_each(<[_]>::reverse);
    }
    Ok(pixels)
}

/// `(images, patches, values)` of pictures that are rendered already.
pub fn cut_patches(pictures: &[Picture], Patching { patch, mean, deviation }: Patching) -> candle_core::Result<Tensor> {
    let (side, grid) = (pictures[0].side, pictures[0].side / patch);
    let normalise = |pixel: &[u8; 3]| [0, 1, 2].map(|c| (f32::from(pixel[c]) / 255.0 - mean[c]) / deviation[c]);
    let mut out = Vec::with_capacity(pictures.len() * 3 * side * side);
    for picture in pictures {
        assert!(picture.is_rendered(), "a picture was prepared for another device");
        let pixels = picture.pixels.as_chunks::<3>().0;
        for cell in 0..grid * grid {
            let corner = (cell / grid * side + cell % grid) * patch;
            for line in 0..patch {
                out.extend(pixels[corner + line * side..][..patch].iter().flat_map(normalise));
            }
        }
    }
    Tensor::from_vec(out, (pictures.len(), grid * grid, ()), &Device::Cpu)
}
