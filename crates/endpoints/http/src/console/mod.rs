//! The web console and the API reference: static files, which need no token.
//!
//! The console has no route of its own. It calls the tenant API with its user's token, so it can
//! show only what that token may see. A release build holds the files; a debug build reads them
//! from `assets/` at each request. `tests/browser` drives them in Chromium.

use std::borrow::Cow;

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use rust_embed::Embed;

use crate::http::Problem;

/// Nothing inline and nothing from elsewhere. With no Trusted Types policy allowed, the browser
/// also refuses to parse any string as HTML, so a slip in a page cannot turn a payload into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Embed)]
#[folder = "src/console/assets"]
struct Assets;

/// Whose port the files are served on. The operator's page shares the tenants' parts, and its own
/// files, whose names begin with `operator`, are on the ops port alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Tenants,
    Operator,
}

pub(crate) fn routes<State: Clone + Send + Sync + 'static>(audience: Audience) -> Router<State> {
    let serve = move |uri: Uri, headers: HeaderMap| async move { asset(audience, &uri, &headers) };
    Router::new()
        // Relative, like every address in the pages, so that a proxy may add a path prefix.
        .route("/console", get(async || Redirect::temporary("console/")))
        .route("/console/", get(serve))
        .route("/console/{*file}", get(serve))
}

fn asset(audience: Audience, uri: &Uri, request: &HeaderMap) -> Result<Response, Problem> {
    let name = match (uri.path().strip_prefix("/console/"), audience) {
        (None | Some("" | "index.html"), Audience::Operator) => "operator.html",
        (None | Some(""), Audience::Tenants) => "index.html",
        (Some(name), _) => name,
    };
    let is_served = audience == Audience::Operator || !name.starts_with("operator");
    let media_type = media_type(name).filter(|_| is_served);
    let found = media_type.and_then(|kind| Some((kind, Assets::get(name)?)));
    let (media_type, file) = found.ok_or_else(|| Problem::not_found("no such route"))?;
    let hash = URL_SAFE_NO_PAD.encode(file.metadata.sha256_hash());
    let tag = format!("\"{hash}\"");
    let head = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        // Checked at each load, so that an upgrade never mixes old modules with new ones.
        (CACHE_CONTROL, "no-cache"),
        (ETAG, &tag),
    ];
    if request.get(IF_NONE_MATCH).is_some_and(|held| held == &tag) {
        return Ok((StatusCode::NOT_MODIFIED, head).into_response());
    }
    let body = match file.data {
        Cow::Borrowed(bytes) => Bytes::from_static(bytes),
        Cow::Owned(bytes) => bytes.into(),
    };
    Ok((head, body).into_response())
}

fn media_type(name: &str) -> Option<&'static str> {
    match name.rsplit_once('.')?.1 {
        "html" => Some("text/html; charset=utf-8"),
        "js" => Some("text/javascript; charset=utf-8"),
        "css" => Some("text/css; charset=utf-8"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}
