//! The request body: one JSON object in UTF-8, whatever `Content-Type` says.

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_ENCODING;
use axum::http::{StatusCode, Uri};
use buslane_gateway::{BodyError, BodyPermit, read_body};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::depth::{MAX_DEPTH, is_too_deep};
use super::unknown::{self, Extensible};
use super::{Problem, Query, fields};

const MAX_BODY: usize = 16 * 1024 * 1024;

/// What `Content-Encoding` may say. Some programs name their character set there.
const PLAIN_ENCODINGS: [&str; 4] = ["", "identity", "utf-8", "utf8"];

/// A parsed body. No body reads as `{}`. Give `T` optional fields so that `null` reads as absent,
/// and `deny_unknown_fields`. A query parameter that names one of its fields is refused.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned, State: Sync> FromRequest<State> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &State) -> Result<Self, Problem> {
        extract::<T, _>(request, parse).await.map(Self)
    }
}

/// Like [`Body`], for a batch in which a bad entry fails alone. `Whole` reads every entry in one
/// pass. Only if that fails is the body read as `Apart`, which leaves the entries unparsed.
pub(crate) enum BatchBody<Whole, Apart> {
    Whole(Whole),
    Apart(Apart),
}

impl<Whole, Apart, State> FromRequest<State> for BatchBody<Whole, Apart>
where
    Whole: DeserializeOwned,
    Apart: DeserializeOwned,
    State: Sync,
{
    type Rejection = Problem;

    async fn from_request(request: Request, _: &State) -> Result<Self, Problem> {
        let parse = |bytes: &[u8]| match serde_json::from_str(object(bytes)?) {
            Ok(whole) => Ok(Self::Whole(whole)),
            Err(_) => parse(bytes).map(Self::Apart),
        };
        extract::<Apart, _>(request, parse).await
    }
}

/// Like [`Body`], on a route that ignores unknown fields.
pub(crate) struct ExtensibleBody<T>(pub(crate) T);

impl<T: Extensible, State: Sync> FromRequest<State> for ExtensibleBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &State) -> Result<Self, Problem> {
        let parse = |bytes: &[u8]| {
            let text = object(bytes)?;
            unknown::parse(text).map_err(|error| explain::<T>(text, error))?
        };
        extract::<T, _>(request, parse).await.map(Self)
    }
}

async fn extract<Fields: DeserializeOwned, T>(
    request: Request,
    parse: fn(&[u8]) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let is_plain = |given: &[u8]| {
        (PLAIN_ENCODINGS.iter()).any(|plain| given.eq_ignore_ascii_case(plain.as_bytes()))
    };
    let encodings = request.headers().get_all(CONTENT_ENCODING);
    let is_encoded = encodings.iter().any(|given| !is_plain(given.as_bytes()));
    let permit = request.extensions().get::<BodyPermit>().cloned();
    let query = check_query::<Fields>(request.uri());
    // Refusals wait for the body, since most clients read no answer until they have sent it.
    let bytes = read(request.into_body(), permit).await?;
    query?;
    if is_encoded && !bytes.is_empty() {
        return Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "unsupported_encoding",
            "Content-Encoding is not supported; send the body uncompressed",
        ));
    }
    let parsed = parse(&bytes)?;
    if is_too_deep(&bytes) {
        return Err(Problem::bad_request(format!(
            "the body nests deeper than {MAX_DEPTH} levels"
        )));
    }
    Ok(parsed)
}

/// A field of the body would be ignored in the query.
fn check_query<T: DeserializeOwned>(uri: &Uri) -> Result<(), Problem> {
    if uri.query().is_none() {
        return Ok(());
    }
    let (query, known) = (Query::parse(uri)?, fields::known::<T>());
    let mut names = query.names();
    names.try_for_each(|name| unknown::check_not_a_field(name, known))
}

async fn read(body: axum::body::Body, permit: Option<BodyPermit>) -> Result<Bytes, Problem> {
    let declared = body.size_hint().exact();
    let reading = read_body(body.into_data_stream(), declared, MAX_BODY, permit.as_ref());
    let bytes = reading.await.map_err(|error| {
        let (status, code) = match error {
            BodyError::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            BodyError::Stalled => (StatusCode::REQUEST_TIMEOUT, "timeout"),
            BodyError::CutShort => (StatusCode::BAD_REQUEST, "bad_request"),
            BodyError::Refused(refusal) => return refusal.into(),
        };
        Problem::new(status, code, error.to_string())
    })?;
    if let Some(permit) = permit.filter(|_| bytes.len() > BodyPermit::SMALL_BODY) {
        Box::pin(permit.take_turn(bytes.len())).await;
    }
    Ok(bytes)
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    let text = object(bytes)?;
    serde_json::from_str(text).map_err(|error| explain::<T>(text, error))
}

fn object(bytes: &[u8]) -> Result<&str, Problem> {
    let text = str::from_utf8(bytes).map_err(|_| Problem::bad_request("the body is not UTF-8"))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    match text.trim_ascii_start().as_bytes().first() {
        None => Ok("{}"),
        Some(b'{') => Ok(text),
        // serde would also fill a struct from an array.
        Some(_) => Err(Problem::bad_request("the body must be one JSON object")),
    }
}

/// Tracking the path of a field costs time, so only a body that failed is read that way.
fn explain<T: DeserializeOwned>(text: &str, error: serde_json::Error) -> Problem {
    let mut again = serde_json::Deserializer::from_str(text);
    match serde_path_to_error::deserialize::<_, T>(&mut again) {
        Err(traced) if traced.path().iter().len() > 0 && traced.path().to_string() != "?" => {
            Problem::field(&traced.path().to_string(), in_plain_words(&error))
        }
        _ if error.is_data() => Problem::bad_request(in_plain_words(&error)),
        _ => Problem::bad_request(format!("the body is not valid JSON: {error}")),
    }
}

/// Without the names of Rust's types, and with a place only for a mistake in the syntax.
fn in_plain_words(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let place = format!(" at line {} column {}", error.line(), error.column());
    let Some(text) = text.strip_suffix(&place).filter(|_| error.is_data()) else {
        return text;
    };
    let Some((found, expected)) = text.rsplit_once(", expected ") else {
        return text.to_owned();
    };
    let up_to = |most: u64| format!("a whole number from 0 to {most}");
    let expected = match expected {
        "u8" => up_to(u8::MAX.into()),
        "u16" => up_to(u16::MAX.into()),
        "u32" => up_to(u32::MAX.into()),
        "u64" | "usize" => "a whole number, 0 or more".into(),
        "i32" | "i64" => "a whole number".into(),
        "f64" => "a number".into(),
        "a sequence" => "a list".into(),
        other if other == "a map" || other.starts_with("struct ") => "an object".into(),
        other => other.into(),
    };
    format!("{found}, expected {expected}")
}
