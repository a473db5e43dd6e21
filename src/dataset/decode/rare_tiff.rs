//! The TIFFs that the `image` crate refuses: those with a palette, and those of signed grey values.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use image::metadata::Orientation;
use image::{GrayImage, Rgb, RgbImage};
use tiff::decoder::{Decoder, DecodingResult};
use tiff::tags::{ByteOrder, PhotometricInterpretation, SampleFormat, Tag};

use super::{Picture, check_size};

type Tiff<'a> = Decoder<Cursor<&'a [u8]>>;

/// `None` for any other TIFF.
pub fn decode(bytes: &[u8]) -> Result<Option<(Picture, Orientation)>> {
    let mut file = Decoder::new(Cursor::new(bytes))?;
    let (width, height) = file.dimensions()?;
    check_size(width as usize, height as usize)?;
    let mut tag = |tag: Tag| file.find_tag_unsigned::<u16>(tag).ok().flatten();
    let orientation = tag(Tag::Orientation).and_then(|code| Orientation::from_exif(code as u8));
    let image = if tag(Tag::PhotometricInterpretation) == Some(PhotometricInterpretation::RGBPalette.to_u16()) {
        paletted(&mut file, bytes)?.into()
    } else if tag(Tag::SampleFormat) == Some(SampleFormat::Int.to_u16()) {
        GrayImage::from_raw(width, height, stretched(file.read_image()?)?).context("it has too few pixels")?.into()
    } else {
        return Ok(None);
    };
    Ok(Some((Picture::whole(image), orientation.unwrap_or(Orientation::NoTransforms))))
}

/// Signed values have no agreed black and white, so viewers run from the least to the greatest.
fn stretched(samples: DecodingResult) -> Result<Vec<u8>> {
    let values: Vec<i32> = match samples {
        DecodingResult::I16(values) => values.into_iter().map(i32::from).collect(),
        DecodingResult::I32(values) => values,
        _ => bail!("its samples are signed, and not of 16 or 32 bits"),
    };
    let [least, greatest] = [values.iter().min(), values.iter().max()].map(|end| f64::from(*end.unwrap_or(&0)));
    Ok(values
        .into_iter()
        .map(|value| (255.0 * (f64::from(value) - least) / (greatest - least)).round() as u8)
        .collect())
}

/// The decoder reads no palette. It reads the same samples as grey, so it is given a copy that says they are.
fn paletted(file: &mut Tiff, bytes: &[u8]) -> Result<RgbImage> {
    let ((width, height), colours) = (file.dimensions()?, file.get_tag_u16_vec(Tag::ColorMap)?);
    let bits = file.find_tag_unsigned::<usize>(Tag::BitsPerSample)?.unwrap_or(1);
    ensure!([1, 2, 4, 8].contains(&bits) && colours.len() == 3 << bits, "its palette does not suit {bits} bits");
    let is_little_endian = file.byte_order() == ByteOrder::LittleEndian;
    let short = |value: u16| if is_little_endian { value.to_le_bytes() } else { value.to_be_bytes() };
    // A directory's count and entries, and the place of an entry's value, are wider in BigTIFF.
    let (count, entry, value) = if bytes[2..4] == short(43) { (8, 20, 12) } else { (2, 12, 8) };
    let mut copy = bytes.to_vec();
    let directory = file.ifd_pointer().and_then(|at| copy.get_mut(at.0 as usize + count..)).unwrap_or_default();
    let colour_model =
        directory.chunks_exact_mut(entry).find(|entry| entry[..2] == short(Tag::PhotometricInterpretation.to_u16()));
    colour_model.context("its directory is damaged")?[value..value + 2]
        .copy_from_slice(&short(PhotometricInterpretation::BlackIsZero.to_u16()));

    let DecodingResult::U8(packed) = Decoder::new(Cursor::new(copy))?.read_image()? else {
        bail!("its samples are not bytes")
    };
    let line = (width as usize * bits).div_ceil(8);
    Ok(RgbImage::from_fn(width, height, |x, y| {
        let bit = x as usize * bits;
        let index = usize::from(packed[y as usize * line + bit / 8] << (bit % 8) >> (8 - bits));
        Rgb([0, 1, 2].map(|channel| (colours[(channel << bits) + index] >> 8) as u8))
    }))
}
