//! Every refusal, as `application/problem+json` (RFC 9457).

use std::borrow::Cow;
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use buslane_gateway::{Quota, Refusal};
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";
/// A detail may quote the caller's own input, which can be megabytes.
const MAX_DETAIL_CHARACTERS: usize = 400;

/// A refusal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub(crate) struct Problem {
    /// Always `about:blank`.
    r#type: &'static str,
    /// The status's reason phrase.
    title: &'static str,
    /// The HTTP status.
    pub(crate) status: u16,
    /// A stable word for programs.
    pub(crate) code: &'static str,
    /// The cause, for people.
    #[schema(value_type = String)]
    pub(crate) detail: Cow<'static, str>,
    #[serde(skip)]
    retry_after: Option<u16>,
}

impl Problem {
    pub(crate) fn new(
        status: StatusCode,
        code: &'static str,
        detail: impl Into<Cow<'static, str>>,
    ) -> Self {
        let mut detail = detail.into();
        if let Some((end, _)) = detail.char_indices().nth(MAX_DETAIL_CHARACTERS) {
            detail = format!("{}…", &detail[..end]).into();
        }
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or("Error"),
            status: status.as_u16(),
            code,
            detail,
            retry_after: None,
        }
    }

    pub(crate) fn bad_request(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", detail)
    }

    /// A 400 that names the field at fault.
    pub(crate) fn field(name: &str, rule: impl std::fmt::Display) -> Self {
        Self::bad_request(format!("{name}: {rule}"))
    }

    pub(crate) fn not_found(detail: &'static str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", detail)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let (status, code) = match &refusal {
            Refusal::Unauthenticated(_) => (401, "unauthenticated"),
            Refusal::Forbidden(_) if refusal.is_suspension() => (403, "suspended"),
            Refusal::Forbidden(_) => (403, "forbidden"),
            Refusal::Invalid(_) => (400, "bad_request"),
            Refusal::ExpectationFailed(_) => (400, "expectation_failed"),
            Refusal::NotFound(_) => (404, "not_found"),
            Refusal::TimedOut(_) => (408, "timeout"),
            Refusal::Conflict(_) => (409, "conflict"),
            Refusal::RevisionMismatch(_) => (412, "revision_mismatch"),
            Refusal::OverQuota { .. } => (429, "quota_exceeded"),
            Refusal::OrgBusy(_) => (429, "too_many_requests"),
            Refusal::Bus(error) => {
                let translated = buslane_bus::refusal(error);
                (translated.status, translated.code)
            }
            Refusal::Queue(error) => (error.status(), error.code()),
            _ => (503, "unavailable"),
        };
        if let Refusal::Bus(cause) | Refusal::Queue(buslane_queue::Error::Bus(cause)) = &refusal {
            log(cause);
        }
        let is_brief = matches!(
            refusal,
            Refusal::OrgBusy(_)
                | Refusal::ServerBusy(_)
                | Refusal::OverQuota {
                    quota: Quota::ParkedRequests | Quota::RequestsPerSecond,
                    ..
                }
        );
        Self {
            retry_after: is_brief.then_some(1),
            ..Self::new(status_code(status), code, refusal.to_string())
        }
    }
}

impl From<buslane_queue::Error> for Problem {
    fn from(error: buslane_queue::Error) -> Self {
        Refusal::from(error).into()
    }
}

/// The caller's answer leaves out the broker's own words, so the log keeps them.
fn log(error: &buslane_bus::Error) {
    if buslane_bus::refusal(error).status >= 500 && is_time_to_warn() {
        super::observe::span().in_scope(|| tracing::warn!("{error}"));
    } else {
        tracing::debug!("{error}");
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, retry_after) = (status_code(self.status), self.retry_after);
        let mut response = (status, Json(self)).into_response();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if status == StatusCode::UNSUPPORTED_MEDIA_TYPE {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        if let Some(seconds) = retry_after {
            headers.insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

fn status_code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE)
}

/// True at most once a second, since an outage fails every request.
fn is_time_to_warn() -> bool {
    static LAST_WARNING: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST_WARNING.lock();
    let is_due = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(1));
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}
