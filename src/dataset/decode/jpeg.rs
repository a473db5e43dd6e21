//! JPEG through libjpeg, which gives Pillow's pixels exactly and can decode at a reduced scale.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result};
use image::RgbImage;
use image::metadata::Orientation;
use mozjpeg::{ColorSpace, Decompress, Marker};

use super::{Picture, check_size, orientation_in, times};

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

pub fn decode(bytes: &[u8], enough: usize) -> Result<(Picture, Orientation)> {
    let mut decoder = Decompress::with_markers(&[Marker::APP(1)]).from_reader(bytes.chain(PastTheEnd))?;
    let size = decoder.size();
    check_size(size.0, size.1)?;
    let orientation = decoder.markers().find_map(|marker| orientation_in(marker.data));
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
