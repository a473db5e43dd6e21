//! `report.html`: one offline page that shows a run's categories and lets a person name them.
//!
//! The run is embedded as JSON, and the page's scripts put it on screen as text nodes only.

mod findings;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;

pub use findings::Findings;

/// A thumbnail's side in pixels.
pub const THUMBNAIL: usize = 88;

const SCRIPTS: [&str; 5] = [
    include_str!("page/common.js"),
    include_str!("page/edits.js"),
    include_str!("page/categories.js"),
    include_str!("page/charts.js"),
    include_str!("page/main.js"),
];

/// RGB pixels as a JPEG in base64.
pub fn thumbnail(pixels: &[u8]) -> Result<String> {
    let mut bytes = Vec::new();
    JpegEncoder::new_with_quality(&mut bytes, 60).encode(
        pixels,
        THUMBNAIL as u32,
        THUMBNAIL as u32,
        ExtendedColorType::Rgb8,
    )?;
    Ok(BASE64_STANDARD.encode(bytes))
}

pub fn page(data: &serde_json::Value) -> String {
    // With no `<` in it, no name can close the script element. The data goes in last, so nothing in it is replaced.
    let json = data.to_string().replace('<', "\\u003c");
    (include_str!("page/index.html").replace("/*STYLE*/", include_str!("page/style.css")))
        .replace("/*SCRIPT*/", &SCRIPTS.join("\n"))
        .replace("/*DATA*/", &json)
}
