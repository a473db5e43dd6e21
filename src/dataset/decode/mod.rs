//! From a file's bytes to the upright RGB picture that a viewer would show. The format comes from the content.

mod heif;
mod jpeg;
mod picture;
mod rare_tiff;

use std::io::Cursor;
use std::panic::catch_unwind;

use anyhow::{Result, anyhow, bail, ensure};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};

use picture::{MOST_PIXELS, Picture, check_size, orientation_in, times};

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
        Some(ImageFormat::Tiff) => rare_tiff::decode(bytes)?.map_or_else(|| other(bytes, ImageFormat::Tiff), Ok),
        Some(format) => other(bytes, format),
        None => bail!("not a JPEG, PNG, WebP, TIFF, BMP or GIF image"),
    };
    // libjpeg reports errors by unwinding.
    let (mut picture, orientation) = catch_unwind(decode).map_err(|panic| {
        anyhow!(
            "damaged or cut short: {}",
            panic.downcast_ref::<String>().map_or("the decoder gave up", String::as_str)
        )
    })??;
    let mut image = DynamicImage::ImageRgb8(picture.pixels);
    image.apply_orientation(orientation);
    picture.pixels = image.into_rgb8();
    if orientation.to_exif() >= 5 {
        picture.size = (picture.size.1, picture.size.0);
    }
    Ok(picture)
}

fn other(bytes: &[u8], format: ImageFormat) -> Result<(Picture, Orientation)> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(8 * MOST_PIXELS);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    check_size(decoder.dimensions().0 as usize, decoder.dimensions().1 as usize)?;
    let in_exif = decoder.exif_metadata().ok().flatten().and_then(|exif| orientation_in(&exif));
    let orientation = in_exif.or_else(|| decoder.orientation().ok()).unwrap_or(Orientation::NoTransforms);
    Ok((Picture::whole(DynamicImage::from_decoder(decoder)?), orientation))
}

#[cfg(test)]
mod tests {
    use image::{Rgb, RgbImage, Rgba, RgbaImage};

    use super::*;

    fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
        let mut bytes = Cursor::new(Vec::new());
        image.into().write_to(&mut bytes, format).unwrap();
        bytes.into_inner()
    }

    fn red_left_blue_right() -> RgbImage {
        RgbImage::from_fn(128, 64, |x, y| if x < 64 { Rgb([250, y as u8 / 2, 0]) } else { Rgb([0, y as u8 / 2, 250]) })
    }

    #[test]
    fn every_format_is_read_whole_or_refused() {
        for format in [
            ImageFormat::Jpeg,
            ImageFormat::Png,
            ImageFormat::WebP,
            ImageFormat::Tiff,
            ImageFormat::Bmp,
            ImageFormat::Gif,
        ] {
            let bytes = encoded(red_left_blue_right(), format);
            assert!(is_image(&bytes[..32]), "{format:?}");
            let picture = decode(&bytes, 64).unwrap();
            assert!(
                picture.pixels.get_pixel(5, 5)[0] > 240 && picture.pixels.get_pixel(120, 60)[2] > 240,
                "{format:?}"
            );
            assert!(decode(&bytes[..bytes.len() * 3 / 4], 64).is_err(), "{format:?}");
        }
        assert!(!is_image(b"BMW parts list"));
    }

    #[test]
    fn a_jpeg_is_turned_upright_and_shrunk() {
        let plain = encoded(red_left_blue_right(), ImageFormat::Jpeg);
        let quarter_turn = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
        let picture = decode(&[&plain[..2], quarter_turn, &plain[2..]].concat(), 16).unwrap();
        assert_eq!((picture.size, picture.shrunk_by, picture.pixels.dimensions()), ((64, 128), 4, (16, 32)));
        assert!(picture.pixels.get_pixel(8, 2)[0] > 240 && picture.pixels.get_pixel(8, 30)[2] > 240);
    }

    #[test]
    fn palette_and_signed_tiffs_are_read() {
        use tiff::encoder::{TiffEncoder, colortype};
        use tiff::tags::Tag;
        let (mut paletted, mut signed) = (Cursor::new(Vec::new()), Cursor::new(Vec::new()));
        let mut file = TiffEncoder::new_big(&mut paletted).unwrap();
        let mut image = file.new_image::<colortype::Gray8>(2, 1).unwrap();
        let colours: Vec<u16> = (0..3 * 256).map(|i| if i == 7 || i == 2 * 256 + 200 { u16::MAX } else { 0 }).collect();
        image.encoder().write_tag(Tag::PhotometricInterpretation, 3u16).unwrap();
        image.encoder().write_tag(Tag::ColorMap, &colours[..]).unwrap();
        image.write_data(&[7, 200]).unwrap();
        assert_eq!(*decode(paletted.get_ref(), 1).unwrap().pixels, [255, 0, 0, 0, 0, 255]);
        TiffEncoder::new(&mut signed).unwrap().write_image::<colortype::GrayI32>(2, 1, &[0, 65535]).unwrap();
        assert_eq!(*decode(signed.get_ref(), 1).unwrap().pixels, [0, 0, 0, 255, 255, 255]);
    }

    #[test]
    fn transparency_shows_white() {
        let image = RgbaImage::from_fn(2, 1, |x, _| Rgba([10, 20, 30, 255 * x as u8]));
        assert_eq!(*decode(&encoded(image, ImageFormat::Png), 1).unwrap().pixels, [255, 255, 255, 10, 20, 30]);
    }
}
