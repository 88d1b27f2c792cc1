//! Reading requests and writing responses, for whoever serves the API.

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{ApiError, CreateConsumerRequest, ErrorCode, OtherFields, PauseResponse, PullRequest};
use crate::HeaderBlock;
use crate::headers::name::REQUIRED_API_LEVEL;

/// Reads a request in which `null` stands for an absent field, as some clients write it.
pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> serde_json::Result<T> {
    fn drop_nulls(value: &mut Value) {
        if let Value::Object(fields) = value {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
    }
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(serde::de::Error::custom("expected an object"));
    }
    serde_json::from_slice(body).or_else(|_| {
        let mut value = serde_json::from_slice(body)?;
        drop_nulls(&mut value);
        serde_json::from_value(value)
    })
}

/// Reads a request, or gives its refusal.
pub fn parse_request<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let explain = |error| ErrorCode::INVALID_JSON.because(format!("invalid JSON: {error}"));
    parse_json(body).map_err(explain)
}

/// The same for a request whose fields are all optional, and which may therefore be left out.
pub fn parse_optional_request<T: DeserializeOwned + Default>(body: &[u8]) -> Result<T, ApiError> {
    match body.trim_ascii() {
        b"" | b"null" => Ok(T::default()),
        _ => parse_request(body),
    }
}

/// Checks a request that takes no fields.
pub fn expect_empty(body: &[u8]) -> Result<(), ApiError> {
    match parse_optional_request::<OtherFields>(body) {
        Ok(fields) if fields.is_empty() => Ok(()),
        _ => Err(ErrorCode::NOT_EMPTY.into()),
    }
}

/// The first field that asks for something. Clients send zero values unasked.
pub fn first_in_use(other: &OtherFields) -> Option<&str> {
    let is_default = |name: &str, value: &Value| {
        is_zero(value)
            || matches!(
                (name, value.as_str()),
                ("priority_policy", Some("none")) | ("persist_mode", Some("default"))
            )
    };
    let mut fields = other.iter();
    let found = fields.find(|(name, value)| !is_default(name, value));
    found.map(|(name, _)| name.as_str())
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_zero),
    }
}

/// Whether a request's headers ask for more than the API level that is `served`.
pub fn needs_higher_level(headers: HeaderBlock<'_>, served: u32) -> bool {
    let is_served = |level: &str| level.parse().is_ok_and(|it: i64| it <= served.into());
    (headers.get(REQUIRED_API_LEVEL)).is_some_and(|level| !level.is_empty() && !is_served(level))
}

/// The bounds of one page of a list.
pub fn page(offset: i64, total: usize, size: usize) -> Range<usize> {
    let start = (offset.max(0) as usize).min(total);
    start..total.min(start + size)
}

/// A response of some kind, such as `stream_info`, from its fields as a JSON object.
pub fn encode_response(kind: &str, fields: Result<Vec<u8>, ApiError>) -> Vec<u8> {
    let fields = fields.unwrap_or_else(|error| refusal(kind, &error));
    let prefix = format!("{{\"type\":\"io.nats.jetstream.api.v1.{kind}_response\",");
    [prefix.as_bytes(), fields.get(1..).unwrap_or(b"}")].concat()
}

/// Like nats-server's, a refusal has its reply's plain fields too, which a client may insist on.
fn refusal(kind: &str, error: &ApiError) -> Vec<u8> {
    let mut fields = match kind {
        "stream_info" => json!({"total": 0, "offset": 0, "limit": 0}),
        "stream_names" | "stream_list" => {
            json!({"total": 0, "offset": 0, "limit": 0, "streams": []})
        }
        "consumer_names" | "consumer_list" => {
            json!({"total": 0, "offset": 0, "limit": 0, "consumers": []})
        }
        "stream_purge" => json!({"purged": 0}),
        "consumer_pause" => json!(PauseResponse::default()),
        _ => json!({}),
    };
    fields["error"] = json!(error);
    fields.to_string().into_bytes()
}

impl CreateConsumerRequest {
    /// The subject repeats the stream, and may repeat the name and the filter, so that permissions
    /// can be tied to them. This checks that `tokens`, the subject from the stream on, agree with
    /// the body, and sets `config.name`. That stays empty if neither gives one.
    pub fn apply_subject(
        &mut self,
        tokens: &[&str],
        must_be_durable: bool,
    ) -> Result<(), ErrorCode> {
        let config = &mut self.config;
        let is_durable = !config.durable_name.is_empty();
        let (in_subject, filter) = (tokens.get(1), tokens.get(2..).unwrap_or_default().join("."));
        let name = in_subject.copied().unwrap_or(&config.name);
        if tokens.first() != Some(&self.stream_name.as_str()) {
            Err(ErrorCode::STREAM_MISMATCH)
        } else if name.contains(['/', '\\']) {
            Err(ErrorCode::CONSUMER_NAME_PATH)
        } else if must_be_durable && !is_durable {
            Err(ErrorCode::DURABLE_NOT_SET)
        } else if is_durable && in_subject.is_none() {
            Err(ErrorCode::EPHEMERAL_WITH_DURABLE)
        } else if is_durable && name != config.durable_name {
            Err(ErrorCode::DURABLE_MISMATCH)
        } else if !filter.is_empty() && !config.filter_subjects.is_empty() {
            Err(ErrorCode::FILTERS_IN_SUBJECT)
        } else if !filter.is_empty() && filter != config.filter_subject {
            Err(ErrorCode::FILTER_MISMATCH)
        } else {
            config.name = name.to_owned();
            Ok(())
        }
    }
}

impl PullRequest {
    /// Reads the body of a pull: nothing, a count, or JSON. The error is the end of a `400` status.
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let body = body.trim_ascii();
        if !body.starts_with(b"{") {
            let count = str::from_utf8(body).ok().and_then(|text| text.parse().ok());
            return Ok(Self {
                batch: count.unwrap_or(1),
                ..Self::default()
            });
        }
        let explain = |error: serde_json::Error| error.to_string().replace(char::is_control, " ");
        let mut request: Self = parse_json(body).map_err(explain)?;
        if request.idle_heartbeat.0 > 0.max(request.expires.0 / 2) {
            return Err("heartbeat value too large".to_owned());
        }
        let mut priority = std::mem::take(&mut request.other);
        priority
            .retain(|name, _| ["id", "min_ack_pending", "min_pending"].contains(&name.as_str()));
        match first_in_use(&priority) {
            Some("id") => Err("Not a Pinned Client Priority consumer".to_owned()),
            Some(_) => Err("Not a Overflow Priority consumer".to_owned()),
            None => Ok(request),
        }
    }
}
