//! The names of a body's fields: those that its type reads, and those that a request gives.

use std::fmt;

use serde::de::value::Error;
use serde::de::{DeserializeOwned, Error as _, IgnoredAny, MapAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

pub(super) type Names = &'static [&'static str];

/// What `T` reads, aliases included. serde does not tell for a struct with a flattened field.
pub(super) fn known<T: DeserializeOwned>() -> Names {
    let mut names: Names = &[];
    T::deserialize(NameProbe(&mut names)).ok();
    names
}

/// Those of `known` that `json` has, if it is an object.
pub(super) fn given(json: &str, known: Names) -> Vec<&'static str> {
    let mut json = serde_json::Deserializer::from_str(json);
    json.deserialize_map(KnownKeys(known)).unwrap_or_default()
}

/// Notes the names that a struct asks for, and gives it nothing.
struct NameProbe<'a>(&'a mut Names);

impl<'de> Deserializer<'de> for NameProbe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no input"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = names;
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Keeps no other key and no value, so that a large body costs no memory.
struct KnownKeys(Names);

impl<'de> Visitor<'de> for KnownKeys {
    type Value = Vec<&'static str>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Self::Value, Map::Error> {
        let mut found = Vec::new();
        while let Some((key, IgnoredAny)) = map.next_entry::<String, IgnoredAny>()? {
            let name = self.0.iter().copied().find(|name| *name == key);
            found.extend(name.filter(|name| !found.contains(name)));
        }
        Ok(found)
    }
}
