//! From a file's bytes to the upright RGB picture that a viewer would show. The format comes from the content.

mod heif;
mod jpeg;
mod levels;
mod orientation;
mod picture;
mod rare_tiff;

use std::any::Any;
use std::io::Cursor;
use std::panic::catch_unwind;

use anyhow::{Result, anyhow, bail, ensure};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};
use tiff::TiffError;

use picture::{DAMAGED, MOST_PIXELS, Picture, check_size};

fn format_of(head: &[u8]) -> Option<ImageFormat> {
    let is_big_tiff = head.starts_with(b"II+\0") || head.starts_with(b"MM\0+");
    image::guess_format(head).ok().filter(ImageFormat::reading_enabled).or(is_big_tiff.then_some(ImageFormat::Tiff))
}

/// Whether a file that starts with `head` is an image. Signatures of two letters also start ordinary text.
pub fn is_image(head: &[u8]) -> bool {
    heif::is_heif(head) || (format_of(head).is_some() && head.contains(&0))
}

/// A large JPEG is decoded at a half, a quarter or an eighth, while its short side keeps `enough` pixels.
pub fn decode(bytes: &[u8], enough: usize) -> Result<Picture> {
    ensure!(!bytes.is_empty(), "the file is empty");
    let decode = || match format_of(bytes) {
        _ if heif::is_heif(bytes) => Ok((Picture::whole(heif::decode(bytes)?), Orientation::NoTransforms)),
        Some(ImageFormat::Jpeg) => jpeg::decode(bytes, enough),
        Some(ImageFormat::Tiff) => {
            let (rare, orientation) = rare_tiff::decode(bytes)?;
            Ok((rare.map_or_else(|| other(bytes, ImageFormat::Tiff).map(|plain| plain.0), Ok)?, orientation))
        }
        Some(format) => other(bytes, format),
        None => bail!("not a JPEG, PNG, WebP, TIFF, BMP or GIF image"),
    };
    let refused =
        |panic: Box<dyn Any + Send>| anyhow!(panic.downcast_ref().map_or(DAMAGED, |refusal: &jpeg::Refusal| refusal.0));
    let (mut picture, orientation) = catch_unwind(decode).map_err(refused)?.map_err(in_plain_words)?;
    let mut image = DynamicImage::ImageRgb8(picture.pixels);
    image.apply_orientation(orientation);
    picture.pixels = image.into_rgb8();
    if orientation.to_exif() >= 5 {
        picture.size = (picture.size.1, picture.size.0);
    }
    Ok(picture)
}

/// The libraries' own messages are for programmers.
fn in_plain_words(error: anyhow::Error) -> anyhow::Error {
    anyhow!(match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ImageError::Unsupported(_)), _) | (_, Some(TiffError::UnsupportedError(_))) => {
            "its colours or its compression are of a rare kind; save it again as PNG"
        }
        (Some(ImageError::Limits(_)), _) | (_, Some(TiffError::LimitsExceeded)) =>
            "it would take too much memory to decode",
        (None, None) if !error.is::<std::io::Error>() => return error,
        _ => DAMAGED,
    })
}

fn other(bytes: &[u8], format: ImageFormat) -> Result<(Picture, Orientation)> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(8 * MOST_PIXELS);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    check_size(decoder.dimensions().0 as usize, decoder.dimensions().1 as usize)?;
    let orientation = (decoder.exif_metadata().ok().flatten().and_then(|exif| orientation::in_exif(&exif)))
        .or_else(|| orientation::in_xmp(&decoder.xmp_metadata().ok()??))
        .unwrap_or(Orientation::NoTransforms);
    Ok((Picture::whole(DynamicImage::from_decoder(decoder)?), orientation))
}

#[cfg(test)]
mod tests;
