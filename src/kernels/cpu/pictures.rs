//! From 8-bit pixels to normalised patches.

use anyhow::Result;
use candle_core::{Device, Tensor};
use fast_image_resize::images::{TypedCroppedImageMut, TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use crate::kernels::pixels::{PADDING, Patching, Picture};

/// The square of RGB pixels that `picture` stands for.
pub fn render(picture: &Picture) -> Result<Vec<u8>> {
    let ([x, y], side) = (picture.spans, picture.side);
    // The untyped images would have every kind of pixel compiled, which is a third of this crate's code.
    let source = TypedImageRef::<U8x3>::from_buffer(x.size as u32, y.size as u32, &picture.pixels)?;
    let mut pixels = PADDING.repeat(side.pow(2));
    let mut view = TypedImage::from_buffer(side as u32, side as u32, &mut pixels)?;
    let mut target = TypedCroppedImageMut::from_ref(&mut view, x.to as u32, y.to as u32, x.len as u32, y.len as u32)?;
    // Catmull-Rom is Pillow's bicubic.
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(if picture.linear { FilterType::Bilinear } else { FilterType::CatmullRom }))
        .crop(x.start, y.start, x.extent, y.extent);
    Resizer::new().resize_typed(&source, &mut target, &options)?;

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
