//! Messages as SQS and SNS can carry them: XML-safe text, and ten attributes with plain names.
//!
//! Only what does not fit is encoded, and an attribute says so, so that it can be undone exactly.
//! The connectors to those services and the SQS endpoint share this form.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::connector::ID_HEADER;

const ENCODING: &str = "buslane-encoding";
const PACKED_HEADERS: &str = "buslane-headers";
const MAX_NAME_BYTES: usize = 256;
/// The most attributes of one message.
pub const MAX_ATTRIBUTES: usize = 10;

/// Whether XML can hold this character.
pub fn is_character(one: char) -> bool {
    matches!(one, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

/// Whether it can be a body or an attribute's value.
pub fn is_text(text: &str) -> bool {
    // The first test needs no branch, so it takes many bytes at a time.
    let is_plain = |all, byte: u8| all & (b' '..0xEF).contains(&byte);
    !text.is_empty() && (text.bytes().fold(true, is_plain) || text.chars().all(is_character))
}

/// Whether it can be an attribute's name.
pub fn is_attribute_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_reserved = |(first, _): (&str, &str)| {
        first.eq_ignore_ascii_case("aws") || first.eq_ignore_ascii_case("amazon")
    };
    name.len() <= MAX_NAME_BYTES
        && (name.split('.')).all(|part| !part.is_empty() && part.bytes().all(is_plain))
        && !name.split_once('.').is_some_and(is_reserved)
}

/// Gives the body and the attributes that stand for a message.
pub fn encode(
    body: &[u8],
    headers: &BTreeMap<String, String>,
) -> (String, BTreeMap<String, String>) {
    let mut attributes = BTreeMap::new();
    let mut mark = |encoding: &str| attributes.insert(ENCODING.to_owned(), encoding.to_owned());
    let body = match str::from_utf8(body) {
        Ok(text) if is_text(text) => text.to_owned(),
        Ok("") => {
            mark("empty");
            "-".to_owned()
        }
        _ => {
            mark("base64");
            BASE64_STANDARD.encode(body)
        }
    };
    let fits = |(name, value): &(&String, &String)| {
        is_attribute_name(name) && is_text(value) && !attributes.contains_key(*name)
    };
    let (mut native, mut packed): (Vec<_>, Vec<_>) = headers.iter().partition(fits);
    let room = MAX_ATTRIBUTES - attributes.len();
    if native.len() + usize::from(!packed.is_empty()) > room {
        native.sort_by_key(|(name, _)| *name != ID_HEADER);
        packed.extend(native.drain(room - 1..));
    }
    if !packed.is_empty() {
        packed.extend(native.extract_if(.., |(name, _)| *name == PACKED_HEADERS));
        let packed = serde_json::json!(BTreeMap::from_iter(packed)).to_string();
        attributes.insert(PACKED_HEADERS.to_owned(), BASE64_STANDARD.encode(packed));
    }
    let native = native.into_iter();
    attributes.extend(native.map(|(name, value)| (name.clone(), value.clone())));
    (body, attributes)
}

/// Undoes [`encode`]. Marks that do not decode came from another program, and are left as they are.
pub fn decode(
    body: String,
    mut attributes: BTreeMap<String, String>,
) -> (Vec<u8>, BTreeMap<String, String>) {
    let decoded = match attributes.get(ENCODING).map(String::as_str) {
        Some("empty") if body == "-" => Some(Vec::new()),
        Some("base64") => BASE64_STANDARD.decode(&body).ok(),
        _ => None,
    };
    if decoded.is_some() {
        attributes.remove(ENCODING);
    }
    let unpack = |packed| serde_json::from_slice(&BASE64_STANDARD.decode(packed).ok()?).ok();
    let unpacked: Option<BTreeMap<_, _>> = attributes.get(PACKED_HEADERS).and_then(unpack);
    if let Some(unpacked) = unpacked {
        attributes.remove(PACKED_HEADERS);
        attributes.extend(unpacked);
    }
    (decoded.unwrap_or(body.into_bytes()), attributes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_encoded_fits_and_comes_back_exactly() {
        let bodies: [&[u8]; 5] = [b"{}", b"", b"-", b"\x00\xff", "\"\u{ffff}\"".as_bytes()];
        let odd = [
            ("AWS.x", "1"),
            ("a..b", "2"),
            ("empty", ""),
            ("a+b", "3"),
            (ENCODING, "own"),
            (PACKED_HEADERS, "own"),
        ];
        for (body, plain, odd) in
            (0..21).flat_map(|plain| bodies.map(|body| (body, plain, &odd[..plain % 7])))
        {
            let plain = (0..plain).map(|number| (format!("a{number}"), "v".to_owned()));
            let mut headers = BTreeMap::from_iter(plain);
            let odd = odd.iter().chain(&[(ID_HEADER, "id")]);
            headers.extend(odd.map(|&(name, value)| (name.into(), value.into())));
            let (text, attributes) = encode(body, &headers);
            assert!(is_text(&text) && attributes.len() <= MAX_ATTRIBUTES);
            let fits =
                |(name, value): (&String, &String)| is_attribute_name(name) && is_text(value);
            assert!(attributes.iter().all(fits) && attributes.contains_key(ID_HEADER));
            assert_eq!(decode(text, attributes), (body.to_vec(), headers));
        }
    }
}
