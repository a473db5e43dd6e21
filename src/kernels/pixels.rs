//! Decoded pixels, and which of them a view shows.

/// ImageNet's mean colour, which the model sees as zero.
pub(super) const PADDING: [u8; 3] = [124, 116, 104];

/// Along one side: `len` pixels of the view from `to` show an `extent` from `start` of the picture's `size`.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    pub size: usize,
    pub start: f64,
    pub extent: f64,
    pub to: usize,
    pub len: usize,
}

impl Span {
    fn whole(size: usize) -> Self {
        Self { size, start: 0.0, extent: size as f64, to: 0, len: size }
    }

    /// Of the picture's pixels, to each of the view's.
    pub(super) fn step(self) -> f64 {
        self.extent / self.len as f64
    }

    /// Without the pixels that the filter does not reach, and how many of those came first.
    pub(super) fn trimmed(self) -> (Self, usize) {
        let reach = 2.0 * self.step().max(1.0) + 1.0;
        let (first, end) = ((self.start - reach) as usize, (self.start + self.extent + reach).ceil() as usize);
        (Self { size: end.min(self.size) - first, start: self.start - first as f64, ..self }, first)
    }
}

/// 8-bit RGB pixels, and how to make a square view of them.
#[derive(Clone)]
pub struct Picture {
    pub pixels: Vec<u8>,
    /// Across, then down.
    pub spans: [Span; 2],
    pub mirrored: bool,
    /// Whether it is resized with the bilinear filter, and not the bicubic.
    pub linear: bool,
    /// Of the view.
    pub side: usize,
}

impl Picture {
    /// Pixels that are the view already.
    pub fn rendered(pixels: Vec<u8>, side: usize) -> Self {
        Self { pixels, spans: [Span::whole(side); 2], mirrored: false, linear: false, side }
    }

    pub(super) fn is_rendered(&self) -> bool {
        self.spans == [Span::whole(self.side); 2] && !self.mirrored
    }
}

/// The side of a patch, and how each colour is normalised.
#[derive(Clone, Copy)]
pub struct Patching {
    pub patch: usize,
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}
