//! The kinds of value that `heapcheck.toml` has.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use crate::model::units::{Bytes, parse_duration};

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Size;

        impl Visitor<'_> for Size {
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

        deserializer.deserialize_any(Size)
    }
}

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

#[derive(Clone, Copy)]
pub struct Count(pub u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let advice = "this is a number of blocks; write a whole number, such as 500";
        whole_number(deserializer, advice).map(Self)
    }
}

pub struct ResourceCount(pub u64);

impl<'de> Deserialize<'de> for ResourceCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        whole_number(deserializer, "resources are counted; write a whole number, such as 0")
            .map(Self)
    }
}

fn whole_number<'de, D: Deserializer<'de>>(deserializer: D, advice: &str) -> Result<u64, D::Error> {
    let number = toml::Value::deserialize(deserializer)?.as_integer();
    number.and_then(|it| it.try_into().ok()).ok_or_else(|| de::Error::custom(advice))
}

/// As a fraction.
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
