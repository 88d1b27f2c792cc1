//! The names that callers give, and the ids and offsets that the engine makes.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, Result};

const DEAD_LETTER_SUFFIX: &str = ".dlq";
const MAX_TOPIC_LENGTH: usize = 128;
/// With sixteen suffixes.
const MAX_SUFFIXED_LENGTH: usize = 192;
const MAX_GROUP_LENGTH: usize = 64;

/// A topic's name: 1 to 128 of `A-Z a-z 0-9 _ - .`, with no leading, trailing or doubled dot.
/// A `.dlq` suffix does not count towards the length.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName(Arc<str>);

/// A group's name: 1 to 64 of `A-Z a-z 0-9 _ - .`, with no leading, trailing or doubled dot.
/// The default is `default`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupName(Arc<str>);

/// A place in a topic. Offsets rise, with gaps, and go on rising when a topic is made anew.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(pub(crate) u64);

/// One incarnation of a topic or a group. It is random, so a name that returns gets another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Id(pub(crate) u64);

fn is_word(word: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    !word.is_empty() && word.bytes().all(allowed)
}

impl TopicName {
    /// Checks a name.
    pub fn new(name: &str) -> Result<Self> {
        if name.len() <= MAX_SUFFIXED_LENGTH
            && name.trim_end_matches(DEAD_LETTER_SUFFIX).len() <= MAX_TOPIC_LENGTH
            && name.split('.').all(is_word)
        {
            return Ok(Self(name.into()));
        }
        Err(Error::invalid(
            "a topic name is 1 to 128 of A-Z a-z 0-9 _ - . with no leading, trailing or doubled dot",
        ))
    }

    /// The name as one token of a subject.
    pub(crate) fn as_token(&self) -> String {
        self.0.replace('.', "~")
    }

    pub(crate) fn has_dead_letter_suffix(&self) -> bool {
        self.0.ends_with(DEAD_LETTER_SUFFIX)
    }

    /// `<topic>.dlq`. The last name in a chain of them takes its own dead letters.
    pub(crate) fn dead_letter_topic(&self) -> Self {
        Self::new(&format!("{self}{DEAD_LETTER_SUFFIX}")).unwrap_or_else(|_| self.clone())
    }
}

impl GroupName {
    /// Checks a name.
    pub fn new(name: &str) -> Result<Self> {
        if name.len() <= MAX_GROUP_LENGTH && name.split('.').all(is_word) {
            return Ok(Self(name.into()));
        }
        Err(Error::invalid(
            "a group name is 1 to 64 of A-Z a-z 0-9 _ - . with no leading, trailing or doubled dot",
        ))
    }
}

impl Default for GroupName {
    fn default() -> Self {
        Self("default".into())
    }
}

macro_rules! text_name {
    ($name:ident) => {
        impl $name {
            /// The name as it was given.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
                out.serialize_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
                Self::new(&String::deserialize(input)?).map_err(serde::de::Error::custom)
            }
        }
    };
}

text_name!(TopicName);
text_name!(GroupName);

impl fmt::Display for Offset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for Offset {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rule = |_| Error::invalid("an offset is a string of digits that this topic gave out");
        text.parse().map(Self).map_err(rule)
    }
}

impl Serialize for Offset {
    fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        out.serialize_str(itoa::Buffer::new().format(self.0))
    }
}

impl Id {
    pub(crate) fn random() -> Result<Self> {
        if cfg!(test) {
            // The simulation seeds this generator, so that a run replays.
            return Ok(Self(fastrand::u64(..)));
        }
        let unavailable = |error| buslane_bus::Error::Unavailable(format!("no entropy: {error}"));
        Ok(Self(getrandom::u64().map_err(unavailable)?))
    }
}

impl FromStr for Id {
    type Err = ();

    /// Reads exactly what `Display` writes.
    fn from_str(text: &str) -> std::result::Result<Self, ()> {
        let id = Self(u64::from_str_radix(text, 16).map_err(drop)?);
        (id.to_string() == text).then_some(id).ok_or(())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Padding by the formatter takes several times as long, and every key and name has an id.
        let digit = |index: usize| b"0123456789abcdef"[(self.0 >> (60 - 4 * index)) as usize % 16];
        formatter
            .write_str(str::from_utf8(&std::array::from_fn::<_, 16, _>(digit)).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_topic_has_a_dead_letter_topic() {
        let mut name = TopicName::new(&"x".repeat(128)).expect("the longest name");
        assert!(TopicName::new(&"x".repeat(129)).is_err());
        assert_eq!(name.dead_letter_topic().as_str().len(), 132);
        for _ in 0..40 {
            name = name.dead_letter_topic();
        }
        assert_eq!(name.dead_letter_topic(), name);
    }

    #[test]
    fn a_name_cannot_add_subject_tokens_or_wildcards() {
        for name in [
            "", ".a", "a.", "a..b", "a b", "a*", "a.>", "a~b", "é", ".dlq",
        ] {
            assert!(TopicName::new(name).is_err(), "{name}");
            assert!(GroupName::new(name).is_err(), "{name}");
        }
        assert!(GroupName::new("a.b").is_ok());
    }
}
