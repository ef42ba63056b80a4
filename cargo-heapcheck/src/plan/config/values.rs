//! Parses the kinds of value that `heapcheck.toml` has, with errors that say what to write.

use std::fmt;
use std::num::NonZeroU16;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use crate::model::loop_spec::ReadyPort;
use crate::model::units::{Bytes, parse_duration};

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct SizeVisitor;

        impl Visitor<'_> for SizeVisitor {
            type Value = Bytes;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a size, such as 64 or \"2 MiB\"")
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Bytes, E> {
                number.try_into().map(Bytes).map_err(|_| E::custom("a size cannot be negative"))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Bytes, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_any(SizeVisitor)
    }
}

/// A duration, written as a number and a unit.
#[derive(Clone, Copy)]
pub struct Time(pub Duration);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        parse_duration(&text).map(Self).map_err(de::Error::custom)
    }
}

/// The reason to skip, or `None` for `skip = false`, which undoes an earlier entry.
pub struct Skip(pub Option<String>);

impl<'de> Deserialize<'de> for Skip {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(reason) if !reason.trim().is_empty() => Ok(Self(Some(reason))),
            toml::Value::Boolean(false) => Ok(Self(None)),
            _ => {
                Err(de::Error::custom("`skip` takes the reason, as in `skip = \"binds port 80\"`"))
            }
        }
    }
}

/// A number of blocks.
#[derive(Clone, Copy)]
pub struct BlockCount(pub u64);

impl<'de> Deserialize<'de> for BlockCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let advice = "this is a number of blocks; write a whole number, such as 500";
        whole_number(deserializer, advice).map(Self)
    }
}

/// A number of resources.
pub struct ResourceCount(pub u64);

impl<'de> Deserialize<'de> for ResourceCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        whole_number(deserializer, "resources are counted; write a whole number, such as 0")
            .map(Self)
    }
}

fn whole_number<'de, D: Deserializer<'de>>(deserializer: D, advice: &str) -> Result<u64, D::Error> {
    let number = toml::Value::deserialize(deserializer)?.as_integer();
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| de::Error::custom(advice))
}

/// A percentage, held as a fraction.
#[derive(Clone, Copy)]
pub struct Percentage(pub f64);

impl<'de> Deserialize<'de> for Percentage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let number = match &value {
            toml::Value::Integer(0) => Some(0.0),
            other => {
                other.as_str().and_then(|text| text.trim().strip_suffix('%')?.trim().parse().ok())
            }
        };
        let fraction = number.filter(|number: &f64| number.is_finite() && *number >= 0.0);
        fraction.map(|number| Self(number / 100.0)).ok_or_else(|| {
            de::Error::custom(format!("`{value}` is not a percentage; write one such as \"5%\""))
        })
    }
}

impl<'de> Deserialize<'de> for ReadyPort {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let port = match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(true) => Some(Self::Given),
            other => other.try_into::<NonZeroU16>().ok().map(|number| Self::Fixed(number.get())),
        };
        port.ok_or_else(|| {
            de::Error::custom("`port` is a number from 1 to 65535, or `true` for HEAPCHECK_PORT")
        })
    }
}
