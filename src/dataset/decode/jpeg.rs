//! JPEG through libjpeg, which gives Pillow's pixels exactly and can decode at a reduced scale.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result};
use image::RgbImage;
use image::metadata::Orientation;
use mozjpeg::{ColorSpace, Decompress, Marker};
use mozjpeg_sys as libjpeg;

use super::orientation::{in_exif, in_xmp};
use super::picture::{DAMAGED, Picture, check_size, times};

const END: &[u8] = b"\xff\xd9";

/// libjpeg reports an error by unwinding with this reason.
pub struct Refusal(pub &'static str);

fn code(state: &libjpeg::jpeg_common_struct) -> libjpeg::J_MESSAGE_CODE {
    // SAFETY: libjpeg calls back only through the error manager that this points to.
    unsafe { (*state.err).msg_code as _ }
}

extern "C-unwind" fn on_error(state: &mut libjpeg::jpeg_common_struct) {
    let is_rare = [libjpeg::JERR_BAD_PRECISION, libjpeg::JERR_SOF_UNSUPPORTED].contains(&code(state));
    let reason = if is_rare { "it is a lossless or 12-bit JPEG; save it again as PNG" } else { DAMAGED };
    std::panic::resume_unwind(Box::new(Refusal(reason)))
}

/// Where pixels are missing, libjpeg only warns, and fills them with grey.
extern "C-unwind" fn on_warning(state: &mut libjpeg::jpeg_common_struct, _: std::ffi::c_int) {
    if [libjpeg::JWRN_HIT_MARKER, libjpeg::JWRN_HUFF_BAD_CODE, libjpeg::JWRN_MUST_RESYNC].contains(&code(state)) {
        on_error(state);
    }
}

fn strict() -> libjpeg::jpeg_error_mgr {
    // SAFETY: the struct is of numbers and nullable pointers, and libjpeg fills it in.
    let mut errors = unsafe { std::mem::zeroed() };
    unsafe { libjpeg::jpeg_std_error(&mut errors) };
    libjpeg::jpeg_error_mgr { error_exit: Some(on_error), emit_message: Some(on_warning), ..errors }
}

/// Fails on a read past the end, where libjpeg would make up the rest.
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
    // A copy that was cut short may be padded with zeros, which decode as pixels, and a whole one may lack its end.
    let filled = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| bytes.len().min(last + 8));
    let reader = bytes[..filled].chain(END).chain(PastTheEnd);
    let mut decoder = Decompress::with_err(strict()).with_markers(&[Marker::APP(1)]).from_reader(reader)?;
    let size = decoder.size();
    check_size(size.0, size.1)?;
    let orientation = [in_exif, in_xmp].iter().find_map(|read| decoder.markers().find_map(|marker| read(marker.data)));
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
