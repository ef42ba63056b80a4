//! Gives schemas to the types whose parsers are written by hand.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::model::loop_spec::ReadyPort;
use crate::model::units::Bytes;
use crate::plan::config::located::Located;
use crate::plan::config::resources::{Call, Calls};
use crate::plan::config::values::{BlockCount, Percentage, ResourceCount, Skip, Time};

/// Gives a type a schema, under a name among the definitions.
macro_rules! define {
    ($type:ty, $name:literal, $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

define!(Bytes, "size", {
    "type": ["integer", "string"],
    "minimum": 0,
    "pattern": r"^\s*[0-9.][0-9.,]*\s*([KkMmGgTtPpEe][Ii]?)?[Bb]?\s*$",
    "examples": ["64 B", "2 MiB", "1.5MB"]
});

define!(Time, "duration", {
    "type": ["integer", "string"],
    "minimum": 0,
    "maximum": 0,
    "pattern": r"^\s*(0|[0-9].*[^0-9\s])\s*$",
    "examples": ["30ms", "2 s", "10min"]
});

define!(Percentage, "percentage", {
    "type": ["integer", "string"],
    "minimum": 0,
    "maximum": 0,
    "pattern": r"^\s*[0-9.]+\s*%\s*$",
    "examples": ["5%"]
});

define!(Skip, "skip", { "type": ["boolean", "string"], "pattern": r"\S", "not": { "const": true } });

define!(ReadyPort, "port", {
    "type": ["boolean", "integer"],
    "minimum": 1,
    "maximum": u16::MAX,
    "not": { "const": false }
});

define!(BlockCount, "block-count", { "type": "integer", "minimum": 0 });

define!(ResourceCount, "resource-count", { "type": "integer", "minimum": 0 });

impl JsonSchema for Calls {
    fn schema_name() -> Cow<'static, str> {
        "calls".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<Call>();
        let several = generator.subschema_for::<Vec<Call>>();
        json_schema!({ "anyOf": [one, several] })
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("located-{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}
