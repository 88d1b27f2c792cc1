//! The SQS endpoint of buslane: an org's topics, as an unmodified Amazon SQS client sees queues.
//!
//! It only translates. A request is refused in the order key id, signature, input, rights, existence,
//! and nothing is charged to an org's quotas before its signature has been checked.
//!
//! | Module | Job |
//! |---|---|
//! | `signature` | Reading and checking SigV4 |
//! | `input`, `query` | One type for a request of either protocol |
//! | `answer`, `error` | One writer for an answer in either |
//! | `actions` | What each action asks of the gateway |
//! | `address`, `attributes`, `message` | Queue URLs and ARNs, queues' attributes, and messages |
//!
//! `tests/product/sqs` checks it from outside, and `interop/sqs` with real clients.

mod actions;
mod address;
mod answer;
mod attributes;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod input;
mod message;
mod query;
mod signature;

use std::time::SystemTime;

use buslane_gateway::{BodyPermit, Caller, Gateway, read_body};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt as _;

use crate::actions::{Action, Call};
use crate::address::Origin;
use tracing::Instrument as _;

use crate::answer::{Answer, Protocol, RequestId};
use crate::error::{Code, Error, Result};
use crate::input::Input;
use crate::signature::Signature;

/// Room for a message of 1 MiB in which every byte is escaped.
const MAX_BODY: usize = 4 * 1024 * 1024;
const TARGET: &str = "x-amz-target";

/// How the endpoint is run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Whether the listener has TLS. It decides the scheme of queue URLs, unless a proxy says it.
    pub has_tls: bool,
}

/// Answers the requests that [`takes`] selects.
pub struct Endpoint {
    gateway: Gateway,
    options: Options,
}

/// Whether a request comes from an AWS client, whatever its path.
pub fn takes<B>(request: &Request<B>) -> bool {
    request.headers().contains_key(TARGET)
        || signature::is_present(request.headers(), request.uri())
}

impl Endpoint {
    /// On a gateway that other endpoints may share.
    pub fn new(gateway: Gateway, options: Options) -> Self {
        Self { gateway, options }
    }

    /// Also returns a label for metrics: `sqs`, and the action if the request came that far.
    ///
    /// Drop the future when its caller disconnects, so that an abandoned receive takes no message.
    pub async fn answer(
        &self,
        request: Request<impl Body<Data = Bytes>>,
    ) -> (&'static str, Response<Bytes>) {
        let (parts, body) = request.into_parts();
        let protocol = match parts.headers.contains_key(TARGET) {
            true => Protocol::Json,
            false => Protocol::Query,
        };
        let (id, mut route) = (RequestId::random(), "sqs");
        let span = tracing::debug_span!("request", id = id.as_str());
        let serving = self.serve(&parts, body, (protocol, &id), &mut route);
        let outcome = serving.instrument(span.clone()).await;
        let mut response = match outcome {
            Ok(body) => Response::new(body),
            Err(error) => {
                tracing::debug!(parent: &span, route, code = error.code.name(), "an SQS request is refused");
                refusal(&error, protocol, &id)
            }
        };
        let headers = response.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static(protocol.media_type()),
        );
        headers.extend(header("x-amzn-requestid", id.as_str()));
        headers.extend(header("x-request-id", id.as_str()));
        (route, response)
    }

    async fn serve(
        &self,
        parts: &Parts,
        body: impl Body<Data = Bytes>,
        (protocol, id): (Protocol, &RequestId),
        route: &mut &'static str,
    ) -> Result<Bytes> {
        let signature = Signature::read(parts, SystemTime::now())?;
        let (caller, body) = self.authenticate(parts, &signature, body).await?;
        if signature.service() != "sqs" {
            let text = format!("only the sqs service is here, not {}", signature.service());
            return Err(Error::new(Code::InvalidAction, text));
        }
        let (action, input) = parse(parts, &body)?;
        *route = action.route();
        drop(body);
        let mut call = Call {
            caller: &caller,
            origin: Origin::new(parts, self.options.has_tls, signature.region()),
            answer: Answer::new(protocol, action.name()),
        };
        action.run(&mut call, input).await?;
        Ok(caller.hold_answer(call.answer.finish(id)))
    }

    async fn authenticate(
        &self,
        parts: &Parts,
        signature: &Signature,
        body: impl Body<Data = Bytes>,
    ) -> Result<(Caller, Bytes)> {
        let mut signer = self.gateway.find_signer(signature.access_key_id()).await?;
        let declared = body.size_hint().exact();
        let is_small = declared.is_some_and(|length| length <= BodyPermit::SMALL_BODY as u64);
        let permit = (!is_small).then(|| signer.body_permit());
        let body = read_body(body.into_data_stream(), declared, MAX_BODY, permit.as_ref()).await?;
        let verified = signer.verify(|secret| signature.matches(parts, &body, secret));
        let caller = verified.await.ok_or_else(signature::mismatch)?;
        if let Some(permit) = permit.filter(|_| body.len() > BodyPermit::SMALL_BODY) {
            Box::pin(permit.take_turn(body.len())).await;
        }
        Ok((caller, body))
    }
}

fn parse(parts: &Parts, body: &[u8]) -> Result<(Action, Input)> {
    let Some(target) = parts.headers.get(TARGET) else {
        let (action, input) = query::parse(parts.uri.query().unwrap_or_default(), body)?;
        return Ok((Action::named(&action)?, input));
    };
    let target = String::from_utf8_lossy(target.as_bytes());
    let action = match target.strip_prefix("AmazonSQS.") {
        Some(name) => Action::named(name)?,
        None => return Err(Action::unknown(&target)),
    };
    Ok((action, Input::from_json(body)?))
}

fn refusal(error: &Error, protocol: Protocol, id: &RequestId) -> Response<Bytes> {
    let mut response = Response::new(answer::refusal(error, protocol, id).into());
    *response.status_mut() =
        StatusCode::from_u16(error.code.status()).unwrap_or(StatusCode::BAD_REQUEST);
    if protocol == Protocol::Json {
        let old = format!("{};{}", error.code.old_name(), error.code.fault());
        (response.headers_mut()).extend(header("x-amzn-query-error", &old));
    }
    response
}

fn header(name: &'static str, value: &str) -> Option<(http::HeaderName, HeaderValue)> {
    Some((http::HeaderName::from_static(name), value.parse().ok()?))
}
