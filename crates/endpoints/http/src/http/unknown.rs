//! Unknown fields and parameters. They are ignored, since programs may send more than a route
//! reads, unless they look like a mistake.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::Problem;
use super::fields::{self, Names};

/// A body that may have unknown fields.
pub(crate) trait Extensible: DeserializeOwned {
    /// The main field, if it is absent. Beside an unknown field, that one was probably meant.
    fn missing_field(&self) -> Option<&'static str> {
        None
    }

    /// Whether this body may come with the unknown field `name`.
    fn check_unknown(&mut self, name: &str) -> Result<(), Problem> {
        match self.missing_field() {
            Some(missing) => Err(Problem::field(
                missing,
                format!("absent, while the unknown field {name:?} is present"),
            )),
            None => Ok(()),
        }
    }
}

/// Whether two names differ at most in case, `_` and `-`.
fn are_alike(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        let kept = name.bytes().filter(|byte| !matches!(byte, b'_' | b'-'));
        kept.map(|byte| byte.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

/// Refuses a name that differs from a known one only in case, `_` or `-`.
pub(super) fn check_spelling<'a>(
    given: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Result<(), Problem> {
    let is_misspelt = |known: &&str| *known != given && are_alike(known, given);
    match known.into_iter().find(is_misspelt) {
        Some(known) => Err(Problem::field(given, format!("unknown; write {known}"))),
        None => Ok(()),
    }
}

/// Refuses a query parameter that names a field of the body, also as `name[]` or `name[key]`.
pub(super) fn check_not_a_field(parameter: &str, known: Names) -> Result<(), Problem> {
    let name = parameter.split('[').next().unwrap_or_default();
    match known.iter().find(|field| are_alike(field, name)) {
        Some(field) => Err(Problem::field(
            field,
            "it belongs in the JSON body, not the query",
        )),
        None => Ok(()),
    }
}

/// Parses a body. The inner error is a mistake among its unknown fields.
pub(super) fn parse<T: Extensible>(text: &str) -> serde_json::Result<Result<T, Problem>> {
    let (mut known, mut first, mut spelling, mut has_config) = (None, None, Ok(()), false);
    let mut json = serde_json::Deserializer::from_str(text);
    let mut parsed: T = serde_ignored::deserialize(&mut json, |path| {
        let name = path.to_string();
        if spelling.is_ok() {
            let known = known.get_or_insert_with(fields::known::<T>);
            spelling = check_spelling(&name, known.iter().copied());
        }
        has_config |= name == "config";
        first.get_or_insert(name);
    })?;
    json.end()?;
    Ok(spelling.and_then(|()| {
        if has_config {
            check_not_wrapped(text, fields::known::<T>())?;
        }
        first.map_or(Ok(()), |name| parsed.check_unknown(&name))?;
        Ok(parsed)
    }))
}

/// Answers show settings inside `config`. Sent back that way, each would return to its default.
fn check_not_wrapped(text: &str, known: Names) -> Result<(), Problem> {
    #[derive(Deserialize)]
    struct Wrapper<'a> {
        #[serde(borrow)]
        config: &'a RawValue,
    }
    let Wrapper { config } =
        serde_json::from_str(text).map_err(|error| Problem::field("config", error))?;
    let (inside, outside) = (
        fields::given(config.get(), known),
        fields::given(text, known),
    );
    // A stream's name is no setting: an update takes it from the path.
    let is_lost = |field: &&str| *field != "name" && !outside.contains(field);
    match inside.into_iter().find(is_lost) {
        Some(field) => Err(Problem::field(
            "config",
            format!("{field} would be ignored there; send the contents of config as the body"),
        )),
        None => Ok(()),
    }
}
