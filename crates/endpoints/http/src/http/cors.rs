//! Letting pages on other origins call the API.
//!
//! A token is never a cookie, so a page can act only with a token that it was given, and no answer
//! allows credentials. A list of origins is thus a courtesy of browsers, and no access control.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use parking_lot::RwLock;
use url::{Position, Url};

use super::Problem;
use super::observe::REQUEST_ID;

const ANY: &str = "*";
const METHODS: &str = "GET, POST, PUT, DELETE";
const EXPOSED: &str = "ETag, Retry-After, WWW-Authenticate, Allow, Date, X-Request-Id";
/// The longest that Chromium remembers a preflight, in seconds.
const MAX_AGE: &str = "7200";

/// An origin such as `https://app.example.com`, or `*` for any, or `none`, which matches nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CorsOrigin(Option<String>);

impl FromStr for CorsOrigin {
    type Err = &'static str;

    /// Writes the origin as a browser would send it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_origin = |url: &Url| {
            url.host_str().is_some_and(|host| !host.contains('*'))
                && url[Position::BeforeUsername..Position::BeforeHost].is_empty()
                && matches!(&url[Position::BeforePath..], "" | "/")
        };
        match text.trim() {
            "none" => Ok(Self(None)),
            ANY => Ok(Self(Some(ANY.to_owned()))),
            text => (Url::parse(text).ok().filter(is_origin))
                .map(|url| Self(Some(url[..Position::BeforePath].to_owned())))
                .ok_or("write *, none, or an origin with no path, like https://app.example.com"),
        }
    }
}

/// The origins whose pages may call the API. The default is any.
#[derive(Clone, Debug, Default)]
pub struct Cors(Arc<Origins>);

#[derive(Debug, Default)]
struct Origins {
    /// Apart from the list, so that a request without an origin takes no lock.
    is_limited: AtomicBool,
    listed: RwLock<Vec<String>>,
}

impl Cors {
    /// Allows these, and no others.
    pub fn allowing(origins: impl IntoIterator<Item = CorsOrigin>) -> Self {
        let cors = Self::default();
        cors.replace(origins);
        cors
    }

    /// From now on, this and its clones allow these and no others.
    #[doc(hidden)]
    pub fn replace(&self, origins: impl IntoIterator<Item = CorsOrigin>) {
        let mut listed = self.0.listed.write();
        *listed = origins.into_iter().filter_map(|one| one.0).collect();
        (self.0.is_limited).store(!listed.iter().any(|one| one == ANY), Relaxed);
    }

    /// Makes `router` answer preflights, and adds the headers to all its answers.
    pub fn apply<S: Clone + Send + Sync + 'static>(&self, router: Router<S>) -> Router<S> {
        router.layer(middleware::from_fn_with_state(self.clone(), answer))
    }

    /// The value of `Access-Control-Allow-Origin`, if the origin is allowed.
    fn allowed(&self, origin: &HeaderValue) -> Option<HeaderValue> {
        match self.0.is_limited.load(Relaxed) {
            false => Some(HeaderValue::from_static(ANY)),
            true => (self.0.listed.read().iter().any(|one| one == origin)).then(|| origin.clone()),
        }
    }

    /// The request's origin if it is allowed, and the answer if the request is a preflight. Any
    /// other is served whatever its origin, since the console's own requests name one too.
    pub(super) fn inspect(&self, request: &Request) -> (Option<HeaderValue>, Option<Response>) {
        let origin = request.headers().get(ORIGIN);
        let allowed = origin.and_then(|origin| self.allowed(origin));
        let is_preflight = request.method() == Method::OPTIONS
            && origin.is_some()
            && (request.headers()).contains_key(ACCESS_CONTROL_REQUEST_METHOD);
        let answer = is_preflight.then(|| match allowed {
            Some(_) => preflight(request.headers()),
            None => {
                let detail = "this origin is not among the server's cors_origins";
                Problem::new(StatusCode::FORBIDDEN, "forbidden", detail).into_response()
            }
        });
        (allowed, answer)
    }

    pub(super) fn add_headers(&self, allowed: Option<HeaderValue>, response: &mut Response) {
        let headers = response.headers_mut();
        if self.0.is_limited.load(Relaxed) {
            headers.append(VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(origin) = allowed {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            let exposed = HeaderValue::from_static(EXPOSED);
            headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
        }
    }
}

async fn answer(State(cors): State<Cors>, request: Request, next: Next) -> Response {
    let (allowed, preflight) = cors.inspect(&request);
    let id = super::observe::request_id(request.headers());
    let mut response = match preflight {
        Some(response) => response,
        None => next.run(request).await,
    };
    cors.add_headers(allowed, &mut response);
    response.headers_mut().insert(REQUEST_ID, id);
    response
}

/// It passes on every path, so that a page can read the 404 or 405 that follows.
fn preflight(request: &HeaderMap) -> Response {
    let head = [
        (ACCESS_CONTROL_ALLOW_METHODS, METHODS),
        (ACCESS_CONTROL_MAX_AGE, MAX_AGE),
    ];
    // A `*` would not cover `Authorization`.
    let asked = request.get(ACCESS_CONTROL_REQUEST_HEADERS);
    let asked = asked.map(|names| [(ACCESS_CONTROL_ALLOW_HEADERS, names.clone())]);
    (StatusCode::NO_CONTENT, head, asked, ()).into_response()
}
