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
    for format in
        [ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::WebP, ImageFormat::Tiff, ImageFormat::Bmp, ImageFormat::Gif]
    {
        let bytes = encoded(red_left_blue_right(), format);
        assert!(is_image(&bytes[..32]), "{format:?}");
        let picture = decode(&bytes, 64).unwrap();
        assert!(picture.pixels.get_pixel(5, 5)[0] > 240 && picture.pixels.get_pixel(120, 60)[2] > 240, "{format:?}");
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

#[test]
fn white_on_transparent_shows_on_black() {
    let image = RgbaImage::from_fn(2, 1, |x, _| Rgba([255, 255, 255, 255 * x as u8]));
    assert_eq!(*decode(&encoded(image, ImageFormat::Png), 1).unwrap().pixels, [0, 0, 0, 255, 255, 255]);
}

#[test]
fn a_jpeg_needs_all_its_pixels_but_not_its_end_marker() {
    let whole = encoded(red_left_blue_right(), ImageFormat::Jpeg);
    assert_eq!(decode(&whole[..whole.len() - 2], 64).unwrap().pixels, decode(&whole, 64).unwrap().pixels);
    let most = &whole[..whole.len() - 300];
    for cut in [[most, b"\xff\xd9"].concat(), [most, &[0; 30_000]].concat(), most.into()] {
        assert_eq!(decode(&cut, 64).err().unwrap().to_string(), DAMAGED);
    }
}

#[test]
fn an_orientation_is_read_from_xmp_and_as_a_long() {
    let plain = encoded(red_left_blue_right(), ImageFormat::Jpeg);
    for data in [
        &b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x04\0\0\0\x01\0\0\0\x06\0\0\0\0"[..],
        b"http://ns.adobe.com/xap/1.0/\0<rdf:Description tiff:Orientation=\"6\"/>",
        b"http://ns.adobe.com/xap/1.0/\0<tiff:Orientation>6</tiff:Orientation>",
    ] {
        let marked = [&plain[..2], b"\xff\xe1\0", &[data.len() as u8 + 2], data, &plain[2..]].concat();
        assert_eq!(decode(&marked, 64).unwrap().size, (64, 128));
    }
}

/// One row of `samples`, with some tags written over.
fn tiff_of<C: tiff::encoder::colortype::ColorType>(
    width: u32,
    samples: &[C::Inner],
    tags: &[(tiff::tags::Tag, u16)],
) -> Vec<u8>
where
    [C::Inner]: tiff::encoder::TiffValue,
{
    let mut bytes = Cursor::new(Vec::new());
    let mut file = tiff::encoder::TiffEncoder::new(&mut bytes).unwrap();
    let mut image = file.new_image::<C>(width, 1).unwrap();
    tags.iter().for_each(|&(tag, value)| image.encoder().write_tag(tag, value).unwrap());
    image.write_data(samples).unwrap();
    // The encoder has the last word on the depth.
    let (mut bytes, entry) =
        (bytes.into_inner(), [[258, 3].map(u16::to_ne_bytes).concat(), 1u32.to_ne_bytes().into()].concat());
    if let Some((_, bits)) = tags.iter().find(|(tag, _)| *tag == tiff::tags::Tag::BitsPerSample) {
        let value = bytes.windows(8).position(|found| found == entry).unwrap() + 8;
        bytes[value..value + 2].copy_from_slice(&bits.to_ne_bytes());
    }
    bytes
}

#[test]
fn deep_samples_show_as_a_viewer_shows_them() {
    use tiff::encoder::colortype::{Gray8, Gray16, Gray32, Gray32Float};
    use tiff::tags::Tag;
    let png = |values: [u16; 3]| {
        encoded(image::ImageBuffer::<image::Luma<u16>, _>::from_raw(3, 1, values.to_vec()).unwrap(), ImageFormat::Png)
    };
    let packed = [(Tag::ImageWidth, 3), (Tag::BitsPerSample, 12)];
    for (case, bytes) in [
        png([0, 819, 4095]),
        png([0, 13107, 65535]),
        tiff_of::<Gray16>(3, &[0, 51, 255], &[]),
        tiff_of::<Gray32>(3, &[0, 200_000, 1_000_000], &[]),
        tiff_of::<Gray32Float>(3, &[f32::NAN, 0.2, 1.0], &[]),
        tiff_of::<Gray32Float>(3, &[-100.0, 100.0, 900.0], &[]),
        tiff_of::<Gray8>(5, &[0x00, 0x03, 0x33, 0xff, 0xf0], &packed),
    ]
    .iter()
    .enumerate()
    {
        assert_eq!(*decode(bytes, 1).unwrap().pixels, [0, 0, 0, 51, 51, 51, 255, 255, 255], "case {case}");
    }
}

#[test]
fn tiffs_of_several_bands_or_from_a_fax_are_read() {
    use tiff::encoder::colortype::{Gray8, RGB8, RGBA8};
    use tiff::tags::Tag;
    let model = |code| (Tag::PhotometricInterpretation, code);
    let with_alpha = [(Tag::ImageWidth, 1), (Tag::SamplesPerPixel, 2), (Tag::ExtraSamples, 2)];
    // A line's end, and then the codes of no white and of one black pixel.
    let fax = [(Tag::ImageWidth, 1), (Tag::BitsPerSample, 1), (Tag::Compression, 3), model(0)];
    for (bytes, expected) in [
        (tiff_of::<RGBA8>(1, &[10, 20, 30, 0], &[model(1)]), [10, 20, 30]),
        (tiff_of::<Gray8>(2, &[0, 204], &with_alpha), [51; 3]),
        (tiff_of::<Gray8>(3, &[0x00, 0x13, 0x54], &fax), [0; 3]),
    ] {
        assert_eq!(*decode(&bytes, 1).unwrap().pixels, expected);
    }
    let lab = decode(&tiff_of::<RGB8>(1, &[1, 2, 3], &[model(8)]), 1);
    assert!(lab.err().unwrap().to_string().contains("save it again as PNG"));
}
