//! Which way up a file says that its picture goes.

use image::metadata::Orientation;

/// JPEG always puts a signature before its EXIF data, and some writers of other formats do too.
pub fn in_exif(exif: &[u8]) -> Option<Orientation> {
    let read =
        exif::Reader::new().continue_on_error(true).read_raw(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif).into());
    let fields = read.or_else(|error| error.distill_partial_result(drop)).ok()?;
    Orientation::from_exif(
        fields.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)?.try_into().ok()?,
    )
}

/// As an attribute or as an element.
pub fn in_xmp(xmp: &[u8]) -> Option<Orientation> {
    let text = String::from_utf8_lossy(xmp);
    let value =
        text.split_once("tiff:Orientation")?.1.trim_start_matches(|c: char| c.is_whitespace() || "=\"'>".contains(c));
    Orientation::from_exif(value.get(..1)?.parse().ok()?)
}
