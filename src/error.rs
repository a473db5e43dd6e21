//! What the library's functions fail with.

use std::{fmt, io};

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is unknown, or its value is not allowed.
    Settings,
    /// The data, the labels, a model or an output folder cannot be used as asked.
    Input,
    /// A file could not be read or written.
    Io(io::ErrorKind),
    /// A model could not be downloaded.
    Download,
    /// Training or a model gave values that are not finite.
    NotFinite,
    /// The machine or the GPU has too little memory.
    OutOfMemory,
    /// The device could not be opened, or failed.
    Device,
    /// The [`Reporter`](crate::Reporter) asked to stop.
    Stopped,
}

impl ErrorKind {
    /// `error` as one of this kind, whatever context is added to it later.
    pub(crate) fn of(self, error: anyhow::Error) -> anyhow::Error {
        Error { kind: self, report: error }.into()
    }
}

/// A failure. `{}` prints what failed, and `{:#}` adds its causes and what to do about it.
pub struct Error {
    kind: ErrorKind,
    report: anyhow::Error,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<anyhow::Error> for Error {
    fn from(report: anyhow::Error) -> Self {
        let kind = report.chain().find_map(|cause| {
            let of_file = cause.downcast_ref::<io::Error>().map(|error| ErrorKind::Io(error.kind()));
            let of_device = cause.is::<candle_core::Error>().then_some(ErrorKind::Device);
            cause.downcast_ref().map(Self::kind).or(of_file).or(of_device)
        });
        Self { kind: kind.unwrap_or(ErrorKind::Input), report }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report.fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {:#}", self.kind, self.report)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.report.chain().nth(1)
    }
}

/// anyhow's `ensure!`, for an error of some kind.
macro_rules! require {
    ($holds:expr, $kind:ident, $($message:tt)+) => {
        ($holds).then_some(()).ok_or_else(|| crate::error::ErrorKind::$kind.of(anyhow::anyhow!($($message)+)))?
    };
}
pub(crate) use require;
