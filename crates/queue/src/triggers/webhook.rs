//! A run as one `POST` of the message, signed by the Standard Webhooks scheme.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hyper::Method;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde::Serialize;

use super::client::Client;
use super::outcome::Outcome;
use super::record::Secrets;
use crate::Message;
use crate::error::{Error, Result};

const SECRET_PREFIX: &str = "whsec_";
const MAX_HEADERS: usize = 32;
const MAX_HEADER_BYTES: usize = 8 * 1024;
/// These frame, route or sign the request.
const RESERVED_HEADERS: [&str; 15] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "webhook-id",
    "webhook-signature",
    "webhook-timestamp",
];

pub(super) struct Webhook {
    headers: HeaderMap,
    key: hmac::Key,
    /// The key that a rotation replaced, and until when it signs too.
    previous: Option<(hmac::Key, u64)>,
}

pub(super) fn new_secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| buslane_bus::Error::Unavailable(format!("no entropy: {error}")))?;
    Ok([SECRET_PREFIX, &BASE64_STANDARD.encode(bytes)].concat())
}

/// A refusal names the header but never quotes a value.
pub(super) fn parse_headers(given: &BTreeMap<String, String>) -> Result<HeaderMap> {
    let size = given.iter().map(|(name, value)| name.len() + value.len());
    if given.len() > MAX_HEADERS || size.sum::<usize>() > MAX_HEADER_BYTES {
        return Err(Error::invalid(format!(
            "target.headers are at most {MAX_HEADERS}, of {MAX_HEADER_BYTES} bytes together"
        )));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let refuse = |rule| Error::invalid(format!("target.headers: {rule}: {name:?}"));
        let name = HeaderName::try_from(name).map_err(|_| refuse("a name is an HTTP token"))?;
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| refuse("a value must hold no control characters"))?;
        value.set_sensitive(true);
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(refuse("the name is reserved"));
        }
        if headers.insert(name, value).is_some() {
            return Err(refuse("the name is given twice"));
        }
    }
    Ok(headers)
}

pub(super) fn body(message: &Message, delivery_token: Option<&str>) -> Result<Bytes> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Body<'a> {
        #[serde(flatten)]
        message: &'a Message,
        #[serde(skip_serializing_if = "Option::is_none")]
        delivery_token: Option<&'a str>,
    }
    let body = Body {
        message,
        delivery_token,
    };
    Ok(serde_json::to_vec(&body)?.into())
}

impl Webhook {
    pub(super) fn new(secrets: &Secrets, overlap_until: Option<u64>) -> Option<Self> {
        let key = |secret: &Option<String>| {
            let bytes = BASE64_STANDARD.decode(secret.as_ref()?.strip_prefix(SECRET_PREFIX)?);
            Some(hmac::Key::new(hmac::HMAC_SHA256, &bytes.ok()?))
        };
        Some(Self {
            headers: parse_headers(&secrets.headers).ok()?,
            key: key(&secrets.signing_secret)?,
            previous: key(&secrets.previous_secret).zip(overlap_until),
        })
    }

    /// `run_id` is hexadecimal, with at least 32 digits. `now` is in milliseconds. The outcome
    /// comes with the status, if there was an answer.
    pub(super) async fn call(
        &self,
        client: &Client,
        run_id: &str,
        (mut headers, body): (HeaderMap, Bytes),
        now: u64,
    ) -> (Outcome, Option<u16>) {
        let id = format!("msg_{run_id:.32}");
        let timestamp = (now / 1000).to_string();
        headers.extend(self.headers.clone());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in [
            ("webhook-signature", self.sign(&id, &timestamp, &body, now)),
            ("webhook-id", id),
            ("webhook-timestamp", timestamp),
        ] {
            let value = HeaderValue::try_from(value).expect("letters, digits and base64");
            headers.insert(name, value);
        }
        let answer = match client.send(Method::POST, None, headers, body).await {
            Ok(answer) => answer,
            Err(failure) => return (failure.into(), None),
        };
        let status = answer.status();
        let outcome = match status {
            200..300 => Outcome::Started,
            410 => Outcome::Blocked("the target answered 410: it wants no more calls".to_owned()),
            status => Outcome::retry(status, answer.headers()),
        };
        answer.discard().await;
        (outcome, Some(status))
    }

    fn sign(&self, id: &str, timestamp: &str, body: &[u8], now: u64) -> String {
        let sign = |key| {
            let mut signing = hmac::Context::with_key(key);
            signing.update(format!("{id}.{timestamp}.").as_bytes());
            signing.update(body);
            format!("v1,{}", BASE64_STANDARD.encode(signing.sign()))
        };
        match &self.previous {
            Some((previous, until)) if now < *until => [&self.key, previous].map(sign).join(" "),
            _ => sign(&self.key),
        }
    }
}
