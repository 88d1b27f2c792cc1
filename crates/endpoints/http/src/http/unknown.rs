//! Unknown fields and parameters. They are ignored, since programs may send more than a route
//! reads, unless they look like a mistake.

use serde::de::DeserializeOwned;
use utoipa::PartialSchema;
use utoipa::openapi::{RefOr, Schema};

use super::Problem;

/// A body that may have unknown fields.
pub(crate) trait Extensible: DeserializeOwned + PartialSchema {
    /// The main field, if it is absent. Beside an unknown field, that one was probably meant.
    fn missing_field(&self) -> Option<&'static str> {
        None
    }
}

/// Refuses a name that differs from a known one only in case, `_` or `-`.
pub(super) fn check_spelling<'a>(
    given: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Result<(), Problem> {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        let kept = name.bytes().filter(|byte| !matches!(byte, b'_' | b'-'));
        kept.map(|byte| byte.to_ascii_lowercase())
    }
    let is_misspelt = |known: &&str| *known != given && letters(known).eq(letters(given));
    match known.into_iter().find(is_misspelt) {
        Some(known) => Err(Problem::field(given, format!("unknown; write {known}"))),
        None => Ok(()),
    }
}

/// Parses a body. The inner error is a mistake among its unknown fields.
pub(super) fn parse<T: Extensible>(text: &str) -> serde_json::Result<Result<T, Problem>> {
    let (mut known, mut first, mut spelling) = (None, None, Ok(()));
    let mut json = serde_json::Deserializer::from_str(text);
    let parsed: T = serde_ignored::deserialize(&mut json, |path| {
        let name = path.to_string();
        if spelling.is_ok() {
            let known = known.get_or_insert_with(field_names::<T>);
            spelling = check_spelling(&name, known.iter().map(String::as_str));
        }
        first.get_or_insert(name);
    })?;
    json.end()?;
    Ok(spelling.and(match parsed.missing_field().zip(first) {
        Some((missing, unknown)) => Err(Problem::field(
            missing,
            format!("absent, while the unknown field {unknown:?} is present"),
        )),
        None => Ok(parsed),
    }))
}

fn field_names<T: PartialSchema>() -> Vec<String> {
    match T::schema() {
        RefOr::T(Schema::Object(object)) => object.properties.into_keys().collect(),
        _ => Vec::new(),
    }
}
