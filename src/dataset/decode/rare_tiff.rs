//! The TIFFs that the `image` crate refuses or misreads: all but those of plain 8-bit or 1-bit samples.

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use image::metadata::Orientation;
use image::{DynamicImage, GrayImage, Rgb, RgbImage};
use tiff::ColorType;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::{ByteOrder, CompressionMethod, PhotometricInterpretation, SampleFormat, Tag};

use super::levels::{Scale, shown};
use super::orientation::in_xmp;
use super::picture::{DAMAGED, MOST_PIXELS, Picture, check_size};

type Tiff<'a> = Decoder<Cursor<&'a [u8]>>;

const XMP: Tag = Tag::Unknown(700);
const FAX_OPTIONS: Tag = Tag::Unknown(292);

fn open(bytes: &[u8]) -> Result<Tiff<'_>> {
    let mut limits = Limits::default();
    limits.decoding_buffer_size = 8 * MOST_PIXELS as usize;
    limits.intermediate_buffer_size = limits.decoding_buffer_size;
    Ok(Decoder::new(Cursor::new(bytes))?.with_limits(limits))
}

/// A tag's first value.
fn number(file: &mut Tiff, tag: Tag) -> Option<u16> {
    file.find_tag_unsigned_vec(tag).ok()??.first().copied()
}

/// No picture if the TIFF is a plain one.
pub fn decode(bytes: &[u8]) -> Result<(Option<Picture>, Orientation)> {
    let file = &mut open(bytes)?;
    let (width, height) = file.dimensions()?;
    check_size(width as usize, height as usize)?;
    let is_preview = number(file, Tag::NewSubfileType) == Some(1) && file.image_ifd().find_entry(Tag::SubIfd).is_some();
    ensure!(!is_preview, "it is a camera's RAW file; export it as JPEG");
    let orientation = (number(file, Tag::Orientation).and_then(|code| Orientation::from_exif(code as u8)))
        .or_else(|| in_xmp(&file.get_tag_u8_vec(XMP).ok()?));
    let is_unsigned = number(file, Tag::SampleFormat).is_none_or(|format| format == SampleFormat::Uint.to_u16());
    let image = if number(file, Tag::PhotometricInterpretation) == Some(PhotometricInterpretation::RGBPalette.to_u16())
    {
        Some(paletted(file, bytes)?.into())
    } else if number(file, Tag::Compression) == Some(CompressionMethod::Fax3.to_u16()) {
        Some(faxed(file, bytes)?.into())
    } else {
        match file.colortype()? {
            ColorType::Gray(1 | 8) | ColorType::RGB(8) | ColorType::RGBA(8) if is_unsigned => None,
            ColorType::Gray(bits) if !bits.is_multiple_of(8) => {
                let (samples, white) = (unpacked(file, bytes, &[])?, 2f32.powi(bits.into()) - 1.0);
                Some(shown((width, height), (1, false), Scale::Upto(white), &|pixel, _| samples[pixel] as f32))
            }
            kind @ (ColorType::Gray(_) | ColorType::RGB(_) | ColorType::RGBA(_) | ColorType::Multiband { .. }) => {
                Some(banded(file, kind)?)
            }
            kind @ ColorType::YCbCr(8) => Some(from_luma_and_chroma(banded(file, kind)?.into_rgb8()).into()),
            _ => None,
        }
    };
    Ok((image.map(Picture::whole), orientation.unwrap_or(Orientation::NoTransforms)))
}

/// Of more than three bands, the first three.
fn banded(file: &mut Tiff, kind: ColorType) -> Result<DynamicImage> {
    let (size, bands, mut samples) =
        (file.dimensions()?, usize::from(kind.num_samples()), DecodingResult::U8(Vec::new()));
    let has_alpha = matches!(kind, ColorType::RGBA(_)) || (bands == 2 && number(file, Tag::ExtraSamples) > Some(0));
    ensure!(
        kind.bit_depth().is_multiple_of(8),
        "it has {bands} bands of {} bits; save it again as PNG",
        kind.bit_depth()
    );
    let layout = file.read_image_to_buffer(&mut samples)?;
    ensure!(samples.as_buffer(0).byte_len() >= layout.complete_len, "its {bands} bands would take too much memory");
    let (to_pixel, to_band) = if layout.planes > 1 { (1, size.0 as usize * size.1 as usize) } else { (bands, 1) };
    macro_rules! show {
        ($values:ident, $scale:ident) => {
            shown(size, (bands, has_alpha), Scale::$scale, &|pixel, band| {
                $values[pixel * to_pixel + band * to_band] as f32
            })
        };
    }
    Ok(match samples {
        DecodingResult::U8(values) => show!(values, Unsigned),
        DecodingResult::U16(values) => show!(values, Unsigned),
        DecodingResult::U32(values) => show!(values, Unsigned),
        DecodingResult::U64(values) => show!(values, Unsigned),
        DecodingResult::I8(values) => show!(values, Signed),
        DecodingResult::I16(values) => show!(values, Signed),
        DecodingResult::I32(values) => show!(values, Signed),
        DecodingResult::I64(values) => show!(values, Signed),
        DecodingResult::F16(values) => {
            let values = Vec::from_iter(values.into_iter().map(f64::from));
            show!(values, Float)
        }
        DecodingResult::F32(values) => {
            shown(size, (bands, has_alpha), Scale::Float, &|pixel, band| values[pixel * to_pixel + band * to_band])
        }
        DecodingResult::F64(values) => show!(values, Float),
    })
}

/// By JPEG's coefficients.
fn from_luma_and_chroma(mut image: RgbImage) -> RgbImage {
    for pixel in image.pixels_mut() {
        let [luma, blue, red] = pixel.0.map(f32::from);
        let (blue, red) = (blue - 128.0, red - 128.0);
        pixel.0 =
            [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue].map(|shift| (luma + shift).round() as u8);
    }
    image
}

/// The samples of one band of any depth. The decoder takes few depths and no palette, but reads the same bits as black
/// and white, so it is given a copy that says they are, with `more` tags changed.
fn unpacked(file: &mut Tiff, bytes: &[u8], more: &[(Tag, u32)]) -> Result<Vec<u32>> {
    let (width, bits) = (file.dimensions()?.0 as usize, usize::from(number(file, Tag::BitsPerSample).unwrap_or(1)));
    ensure!(bits <= 16, "it has {bits} bits to a sample; save it again as PNG");
    let mut changes = more.to_vec();
    if bits != 8 {
        let tile = file
            .find_tag_unsigned::<u32>(Tag::TileWidth)?
            .map(|tile| (Tag::TileWidth, tile.saturating_mul(bits as u32)));
        changes.extend([(Tag::BitsPerSample, 1), (Tag::ImageWidth, (width * bits) as u32)].into_iter().chain(tile));
    }
    let is_little_endian = file.byte_order() == ByteOrder::LittleEndian;
    let short = |value: u16| if is_little_endian { value.to_le_bytes() } else { value.to_be_bytes() };
    // A directory's count and entries, and the place of an entry's value, are wider in BigTIFF.
    let (count, size, value) = if bytes[2..4] == short(43) { (8, 20, 12) } else { (2, 12, 8) };
    let (mut copy, entries) = (bytes.to_vec(), file.tag_iter().count());
    let directory = file.ifd_pointer().and_then(|at| copy.get_mut(at.0 as usize + count..)).context(DAMAGED)?;
    for entry in directory.chunks_exact_mut(size).take(entries) {
        if let Some(&(tag, new)) = changes.iter().find(|(tag, _)| entry[..2] == short(tag.to_u16())) {
            let long = if is_little_endian { new.to_le_bytes() } else { new.to_be_bytes() };
            match tag {
                Tag::ImageWidth | Tag::TileWidth => {
                    entry[2..4].copy_from_slice(&short(tiff::tags::Type::LONG.to_u16()));
                    entry[value..value + 4].copy_from_slice(&long);
                }
                _ => entry[value..value + 2].copy_from_slice(&short(new as u16)),
            }
        }
    }
    let DecodingResult::U8(packed) = open(&copy)?.read_image()? else { anyhow::bail!(DAMAGED) };
    let sample = |line: &[u8], x: usize| {
        (x * bits..(x + 1) * bits).fold(0, |sample, bit| 2 * sample + u32::from(line[bit / 8] >> (7 - bit % 8) & 1))
    };
    Ok(packed
        .chunks_exact((width * bits).div_ceil(8))
        .flat_map(|line| (0..width).map(move |x| sample(line, x)))
        .collect())
}

fn paletted(file: &mut Tiff, bytes: &[u8]) -> Result<RgbImage> {
    let ((width, height), colours) = (file.dimensions()?, file.get_tag_u16_vec(Tag::ColorMap)?);
    let grey = (Tag::PhotometricInterpretation, PhotometricInterpretation::BlackIsZero.to_u16().into());
    let (places, bits) = (unpacked(file, bytes, &[grey])?, number(file, Tag::BitsPerSample).unwrap_or(1));
    ensure!(bits <= 8 && colours.len() == 3 << bits, "its palette does not suit {bits} bits");
    Ok(RgbImage::from_fn(width, height, |x, y| {
        let place = places[y as usize * width as usize + x as usize] as usize;
        Rgb([0, 1, 2].map(|channel| (colours[(channel << bits) + place] >> 8) as u8))
    }))
}

/// Group 3, which the `fax` crate reads where each line is coded by itself.
fn faxed(file: &mut Tiff, bytes: &[u8]) -> Result<GrayImage> {
    /// The six ends of line that close a page, and that a TIFF leaves out.
    const CLOSE: [u8; 12] = [0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1];
    let ((width, height), mut values) = (file.dimensions()?, Vec::new());
    let is_by_line = number(file, FAX_OPTIONS).is_none_or(|options| options & 1 == 0);
    ensure!(is_by_line && width <= u16::MAX.into(), "it is a rare kind of fax; save it again as PNG");
    let [is_reversed, is_inverted] =
        [(Tag::FillOrder, 2), (Tag::PhotometricInterpretation, 1)].map(|(tag, code)| number(file, tag) == Some(code));
    let lines = file.find_tag_unsigned::<u32>(Tag::RowsPerStrip)?.unwrap_or(height).min(height) as usize;
    let (starts, lengths) = (file.get_tag_u64_vec(Tag::StripOffsets)?, file.get_tag_u64_vec(Tag::StripByteCounts)?);
    for (start, length) in starts.into_iter().zip(lengths) {
        let strip = bytes.get(start as usize..).and_then(|rest| rest.get(..length as usize)).context(DAMAGED)?;
        let codes = strip.iter().map(|&byte| if is_reversed { byte.reverse_bits() } else { byte });
        let end = (values.len() + lines * width as usize).min(width as usize * height as usize);
        fax::decoder::decode_g3(codes.chain(CLOSE), |line| {
            let pixels = fax::decoder::pels(line, width).take(end - values.len());
            values.extend(pixels.map(|colour| 255 * u8::from((colour == fax::Color::White) != is_inverted)));
        });
    }
    GrayImage::from_raw(width, height, values).context(DAMAGED)
}
