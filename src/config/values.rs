//! Settings whose values are a word or a number, and how each is spelled in TOML.

use std::fmt;
use std::str::FromStr;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A value as a user writes it, without quotes.
pub fn spelling(value: &impl Serialize) -> String {
    match serde_json::to_value(value).expect("settings are plain data") {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    }
}

/// A setting that may be left to the program with `"auto"`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Auto<T> {
    #[default]
    Auto,
    Is(T),
}

impl<T: Clone> Auto<T> {
    pub fn given(&self) -> Option<T> {
        match self {
            Self::Auto => None,
            Self::Is(value) => Some(value.clone()),
        }
    }

    /// Replaces `"auto"` by `value`, and returns what the setting now is.
    pub fn settle(&mut self, value: T) -> T {
        let value = self.given().unwrap_or(value);
        *self = Self::Is(value.clone());
        value
    }
}

impl<T: Serialize> Serialize for Auto<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Auto => serializer.serialize_str("auto"),
            Self::Is(value) => value.serialize(serializer),
        }
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Auto<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        if value.as_str() == Some("auto") {
            return Ok(Self::Auto);
        }
        value.try_into().map(Self::Is).map_err(|error| D::Error::custom(format!("{}, or \"auto\"", error.message())))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum DeviceChoice {
    Cpu,
    Cuda(usize),
}

impl TryFrom<String> for DeviceChoice {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match (text.as_str(), text.strip_prefix("cuda:").map(str::parse)) {
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Ok(Self::Cuda(0)),
            (_, Some(Ok(ordinal))) => Ok(Self::Cuda(ordinal)),
            _ => Err("expected \"cpu\", \"cuda\" or \"cuda:N\""),
        }
    }
}

impl From<DeviceChoice> for String {
    fn from(device: DeviceChoice) -> Self {
        match device {
            DeviceChoice::Cpu => "cpu".into(),
            DeviceChoice::Cuda(ordinal) => format!("cuda:{ordinal}"),
        }
    }
}

/// Which folder of an image's path names its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", expecting = "expected a number or \"leaf\"")]
pub enum LabelDepth {
    Leaf,
    /// 1 is the folder directly inside the source; 0 reads no labels.
    #[serde(untagged)]
    Level(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", expecting = "expected a number or \"fresh\"")]
pub enum Views {
    /// New crops at every step, each through the frozen blocks.
    Fresh,
    #[serde(untagged)]
    Stored(usize),
}

impl Views {
    /// How many views training draws from.
    pub fn drawn(self) -> usize {
        if self == Self::Fresh { 1 << 30 } else { self.stored() }
    }

    /// How many views the bank holds. The centre is always one.
    pub fn stored(self) -> usize {
        match self {
            Self::Fresh => 1,
            Self::Stored(count) => count,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a count or a list of class names in quotes")]
pub enum ClassList {
    First(usize),
    Names(Vec<String>),
}

/// An amount of disk, written as `"500 MB"` or `"20 GB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "String")]
pub struct ByteSize(pub u64);

const UNITS: [(&str, f64); 5] = [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("KB", 1e3), ("B", 1.0)];

impl FromStr for ByteSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_uppercase();
        let (number, unit) =
            UNITS.iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, *unit))).unwrap_or((&text, 1.0));
        match number.trim().parse::<f64>() {
            Ok(number) if number >= 0.0 => Ok(Self((number * unit).round() as u64)),
            _ => Err("expected a size such as \"500 MB\" or \"20 GB\""),
        }
    }
}

impl TryFrom<toml::Value> for ByteSize {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        spelling(&value).parse()
    }
}

impl From<ByteSize> for String {
    fn from(size: ByteSize) -> Self {
        let (number, name) = size.in_unit();
        format!("{number} {name}")
    }
}

impl ByteSize {
    fn in_unit(self) -> (f64, &'static str) {
        let (name, unit) = UNITS.into_iter().find(|(_, unit)| self.0 as f64 >= *unit).unwrap_or(UNITS[4]);
        (self.0 as f64 / unit, name)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, name) = self.in_unit();
        f.pad(&format!("{number:.*} {name}", usize::from(number < 10.0 && name != "B")))
    }
}
