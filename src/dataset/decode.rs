//! From a file's bytes to the upright RGB picture that a viewer would show. The format comes from the content.

use std::io::{self, BufRead, Cursor, Read};
use std::panic::catch_unwind;

use anyhow::{Context, Result, anyhow, bail, ensure};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage};
use mozjpeg::{ColorSpace, Decompress, Marker};

const MOST_PIXELS: u64 = 256_000_000;

pub struct Picture {
    pub pixels: RgbImage,
    /// The file's own width and height, upright, and how many of its pixels make one of `pixels` along a side.
    pub size: (usize, usize),
    pub shrunk_by: usize,
}

fn is_heif(head: &[u8]) -> bool {
    const BRANDS: [&[u8]; 5] = [b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypavif", b"ftypavis"];
    head.get(4..12).is_some_and(|brand| BRANDS.contains(&brand))
}

/// Whether a file that starts with `head` is an image. Signatures of two letters also start ordinary text.
pub fn is_image(head: &[u8]) -> bool {
    is_heif(head) || image::guess_format(head).is_ok_and(|format| format.reading_enabled() && head.contains(&0))
}

fn check_size(width: usize, height: usize) -> Result<()> {
    ensure!(width > 0 && height > 0, "it has no pixels");
    ensure!(
        width as u64 * height as u64 <= MOST_PIXELS,
        "{width} x {height} is over the limit of {} megapixels",
        MOST_PIXELS / 1_000_000
    );
    Ok(())
}

/// A large JPEG is decoded at a half, a quarter or an eighth, while its short side keeps `enough` pixels.
pub fn decode(bytes: &[u8], enough: usize) -> Result<Picture> {
    ensure!(!bytes.is_empty(), "the file is empty");
    ensure!(!is_heif(bytes), "HEIC and AVIF cannot be read; convert it to JPEG or PNG");
    let decode = || match image::guess_format(bytes) {
        Ok(ImageFormat::Jpeg) => jpeg(bytes, enough),
        Ok(format) if format.reading_enabled() => other(bytes, format),
        _ => bail!("not a JPEG, PNG, WebP, TIFF, BMP or GIF image"),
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
    let size = (decoder.dimensions().0 as usize, decoder.dimensions().1 as usize);
    check_size(size.0, size.1)?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let image = DynamicImage::from_decoder(decoder)?;
    let pixels = if image.color().has_alpha() { on_white(image) } else { image.into_rgb8() };
    Ok((Picture { pixels, size, shrunk_by: 1 }, orientation))
}

fn times(a: u8, b: u8) -> u8 {
    ((u32::from(a) * u32::from(b) + 127) / 255) as u8
}

fn on_white(image: DynamicImage) -> RgbImage {
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [r, g, b, alpha] = image.get_pixel(x, y).0;
        Rgb([r, g, b].map(|value| times(value, alpha) + (255 - alpha)))
    })
}

/// Fails on a read past the end, where libjpeg would fill the rest of the picture with grey.
struct PastTheEnd;

impl Read for PastTheEnd {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.fill_buf().map(<[u8]>::len)
    }
}

impl BufRead for PastTheEnd {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Err(io::Error::other("the file is cut short"))
    }

    fn consume(&mut self, _: usize) {}
}

fn jpeg(bytes: &[u8], enough: usize) -> Result<(Picture, Orientation)> {
    let mut decoder = Decompress::with_markers(&[Marker::APP(1)]).from_reader(bytes.chain(PastTheEnd))?;
    let size = decoder.size();
    check_size(size.0, size.1)?;
    let orientation =
        decoder.markers().find_map(|marker| Orientation::from_exif_chunk(marker.data.strip_prefix(b"Exif\0\0")?));
    let shrunk_by = [8, 4, 2].into_iter().find(|factor| size.0.min(size.1) / factor >= enough).unwrap_or(1);
    decoder.scale((8 / shrunk_by) as u8);

    let is_ink = matches!(decoder.color_space(), ColorSpace::JCS_CMYK | ColorSpace::JCS_YCCK);
    let mut lines = decoder.to_colorspace(if is_ink { ColorSpace::JCS_CMYK } else { ColorSpace::JCS_RGB })?;
    let mut values: Vec<u8> = lines.read_scanlines()?;
    if is_ink {
        // Adobe stores inks inverted.
        values = values.as_chunks().0.iter().flat_map(|&[c, m, y, k]| [c, m, y].map(|ink| times(ink, k))).collect();
    }
    let pixels =
        RgbImage::from_raw(lines.width() as u32, lines.height() as u32, values).context("it has too few lines")?;
    Ok((Picture { pixels, size, shrunk_by }, orientation.unwrap_or(Orientation::NoTransforms)))
}

#[cfg(test)]
mod tests {
    use image::{Rgba, RgbaImage};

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
    fn transparency_shows_white() {
        let image = RgbaImage::from_fn(2, 1, |x, _| Rgba([10, 20, 30, 255 * x as u8]));
        assert_eq!(*decode(&encoded(image, ImageFormat::Png), 1).unwrap().pixels, [255, 255, 255, 10, 20, 30]);
    }
}
