//! One attribute of a message: its rules, and the checksum of several.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_queue::xml_safe;
use data_encoding::HEXLOWER;
use md5::{Digest as _, Md5};

use crate::error::{Code, Error, Result};
use crate::input::AttributeValue;

pub(super) const STRING: &str = "String";
const MAX_TYPE_BYTES: usize = 256;
const MAX_DIGITS: usize = 38;

#[derive(Clone, Copy)]
pub(super) struct Attribute<'a> {
    /// With its custom part, as in `Number.java.lang.Long`.
    pub(super) data_type: &'a str,
    /// In base64 if it is binary.
    pub(super) value: &'a str,
}

fn base_type(data_type: &str) -> &str {
    data_type
        .split_once('.')
        .map_or(data_type, |(base, _)| base)
}

/// A decimal of up to 38 digits, from 10^-128 to 10^126.
fn is_number(text: &str) -> bool {
    let digits = text.split(['e', 'E']).next().unwrap_or_default();
    let digits = String::from_iter(digits.chars().filter(char::is_ascii_digit));
    let digits = digits.trim_matches('0');
    let is_in_range = |value: f64| match digits.is_empty() {
        true => value == 0.0,
        false => (1e-128..=1e126).contains(&value.abs()),
    };
    digits.len() <= MAX_DIGITS && text.parse().is_ok_and(is_in_range)
}

impl<'a> Attribute<'a> {
    pub(super) fn check(name: &str, given: &'a AttributeValue) -> Result<Self> {
        let refuse = |rule| Err(Error::invalid(&format!("the attribute {name:.80}"), rule));
        if !given.string_list_values.0.is_empty() || !given.binary_list_values.0.is_empty() {
            let text = "an attribute's value cannot be a list";
            return Err(Error::new(Code::UnsupportedOperation, text));
        }
        let data_type = given.data_type.as_deref().unwrap_or_default();
        let base = base_type(data_type);
        if ![STRING, "Number", "Binary"].contains(&base)
            || data_type.len() > MAX_TYPE_BYTES
            || !xml_safe::is_text(data_type)
        {
            return refuse(
                "DataType is String, Number or Binary, and then may have a dot and a label",
            );
        }
        let [text, binary] = [&given.string_value, &given.binary_value]
            .map(|value| value.as_deref().unwrap_or_default());
        let value = match (base, text, binary) {
            ("Binary", "", value) if !value.is_empty() => value,
            ("Binary", ..) => {
                return refuse("it needs a BinaryValue that is not empty, and no other");
            }
            (_, value, "") if !value.is_empty() => value,
            _ => return refuse("it needs a StringValue that is not empty, and no other"),
        };
        match base {
            "Binary" if BASE64_STANDARD.decode(value).is_err() => refuse("its value is not base64"),
            "Number" if !is_number(value) => refuse("its value is not a number of up to 38 digits"),
            _ if !xml_safe::is_text(value) => refuse("its value has a character that XML lacks"),
            _ => Ok(Self { data_type, value }),
        }
    }

    pub(super) fn is_binary(self) -> bool {
        base_type(self.data_type) == "Binary"
    }

    fn raw_value(self) -> Cow<'a, [u8]> {
        let decoded = self
            .is_binary()
            .then(|| BASE64_STANDARD.decode(self.value).ok());
        decoded
            .flatten()
            .map_or(self.value.as_bytes().into(), Cow::from)
    }
}

/// The MD5 by which SDKs check attributes, if there are any. They must be sorted by name.
pub(super) fn checksum(attributes: &[(&str, Attribute<'_>)]) -> Option<String> {
    attributes.first()?;
    let mut hash = Md5::new();
    let add = |hash: &mut Md5, part: &[u8]| {
        hash.update((part.len() as u32).to_be_bytes());
        hash.update(part);
    };
    for (name, attribute) in attributes {
        add(&mut hash, name.as_bytes());
        add(&mut hash, attribute.data_type.as_bytes());
        hash.update([if attribute.is_binary() { 2 } else { 1 }]);
        add(&mut hash, &attribute.raw_value());
    }
    Some(HEXLOWER.encode(&hash.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_a_decimal_within_amazons_range() {
        let longest = format!("00{}00", "9".repeat(38));
        for text in ["0", "-0.0", "+1.5", ".5", "1E126", "1e-128", &longest] {
            assert!(is_number(text), "{text}");
        }
        for text in [
            "",
            " 1",
            "NaN",
            "inf",
            "0x1",
            "1e127",
            "1e-999",
            &"9".repeat(39),
        ] {
            assert!(!is_number(text), "{text}");
        }
    }
}
