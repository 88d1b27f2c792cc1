//! Every refusal, as `application/problem+json` (RFC 9457).

use std::borrow::Cow;
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use buslane_bus::{Error, InvalidName, Refusal, refusal};
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use crate::identity::AuthError;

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

    pub(crate) fn retry_after(self, seconds: u16) -> Self {
        let retry_after = Some(seconds);
        Self {
            retry_after,
            ..self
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

    pub(crate) fn timeout(detail: &'static str) -> Self {
        Self::new(StatusCode::REQUEST_TIMEOUT, "timeout", detail)
    }

    pub(crate) fn shutting_down() -> Self {
        let detail = "the server is shutting down";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self::new(status_code(refusal.status), refusal.code, refusal.detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let refusal = refusal(&error);
        // The caller's answer leaves out the broker's own words, so the log keeps them.
        if refusal.status >= 500 && is_time_to_warn() {
            tracing::warn!("{error}");
        } else {
            tracing::debug!("{error}");
        }
        refusal.into()
    }
}

impl From<InvalidName> for Problem {
    fn from(rule: InvalidName) -> Self {
        refusal(&rule.into()).into()
    }
}

impl From<AuthError> for Problem {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::Unauthenticated(why) => {
                Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", why)
            }
            AuthError::Forbidden(why) => Self::new(StatusCode::FORBIDDEN, "forbidden", why),
        }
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
