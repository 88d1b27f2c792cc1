//! From a request's bearer token to the gateway's `Caller`.
//!
//! A handler names its class of operation in its argument's type, so that a request with the wrong
//! scope, or over the rate, is refused before its body is read. The operation checks again.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::FromRequestParts;
use axum::http::HeaderValue;
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use axum::http::request::Parts;
use axum::response::Response;
use buslane_gateway::{Action, BodyPermit, Caller, Gateway, Refusal};
use serde::Serialize;

use self::need::{Need, Read};
use super::{Problem, Query};

/// What every handler shares.
pub(crate) struct Endpoint {
    pub(crate) gateway: Gateway,
    pub(crate) started: Instant,
    pub(crate) endpoints: crate::ports::Endpoints,
}

pub(crate) type Api = Arc<Endpoint>;

/// A type for each of the gateway's actions.
pub(crate) mod need {
    use buslane_gateway::Action;

    pub(crate) trait Need: Send + Sync {
        const ACTION: Action;
    }

    macro_rules! needs {
        ($($action:ident),*) => {$(
            pub(crate) enum $action {}

            impl Need for $action {
                const ACTION: Action = Action::$action;
            }
        )*};
    }

    needs!(Mint, Read, Publish, Consume, Settle, Manage, Remove);
}

/// The verified caller of a request.
pub(crate) struct Tenant<N>(Caller, PhantomData<N>);

impl<N> Deref for Tenant<N> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0
    }
}

impl<N> Tenant<N> {
    pub(crate) fn into_caller(self) -> Caller {
        self.0
    }

    /// An answer that carries messages, and so may be large.
    pub(crate) fn answer(&self, answer: &impl Serialize) -> Response {
        self.answer_with(serde_json::to_vec(answer).expect("an answer has only string keys"))
    }

    pub(crate) fn answer_with(&self, json: Vec<u8>) -> Response {
        let mut response = Response::new(self.hold_answer(json).into());
        let kind = HeaderValue::from_static("application/json");
        response.headers_mut().insert(CONTENT_TYPE, kind);
        response
    }
}

impl<N: Need> FromRequestParts<Api> for Tenant<N> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let mut caller = authenticate(api, bearer(parts)?).await?;
        caller.begin(N::ACTION)?;
        if may_have_large_body(parts) {
            // The body's reader looks for it here.
            parts.extensions.insert(caller.body_permit(N::ACTION));
        }
        Ok(Self(caller, PhantomData))
    }
}

/// The caller of an event stream. A browser's `EventSource` can set no header, so the token may
/// come in the query instead. Nothing logs a query.
pub(crate) struct EventReader(pub(crate) Caller);

impl FromRequestParts<Api> for EventReader {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let query = Query::from_request_parts(parts, api).await?;
        // The header decides where there are both, as it does on every other route.
        let in_query = query.text("access_token");
        let Some(token) = in_query.filter(|_| !parts.headers.contains_key(AUTHORIZATION)) else {
            let tenant = Tenant::<Read>::from_request_parts(parts, api).await?;
            return Ok(Self(tenant.into_caller()));
        };
        let mut caller = authenticate(api, token).await?;
        caller.check_fit_for_url()?;
        caller.begin(Action::Read)?;
        Ok(Self(caller))
    }
}

pub(crate) fn bearer(parts: &Parts) -> Result<&str, Refusal> {
    (parts.headers.get(AUTHORIZATION))
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        .map(|(_, token)| token)
        .ok_or(Refusal::Unauthenticated(
            "send a token as Authorization: Bearer <token>",
        ))
}

async fn authenticate(api: &Api, token: &str) -> Result<Caller, Refusal> {
    let caller = api.gateway.authenticate(token).await?;
    super::observe::record_org(caller.principal().org());
    Ok(caller)
}

fn may_have_large_body(parts: &Parts) -> bool {
    let is_declared_large = parts.headers.get(CONTENT_LENGTH).is_some_and(|length| {
        let length = length.to_str().ok().and_then(|text| text.parse().ok());
        length.is_none_or(|length: usize| length > BodyPermit::SMALL_BODY)
    });
    is_declared_large || parts.headers.contains_key(TRANSFER_ENCODING)
}
