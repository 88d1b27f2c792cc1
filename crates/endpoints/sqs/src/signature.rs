//! Signature Version 4, in a header or in the query. No I/O and no clock.
//!
//! Invariant: all that decides what a request does is signed: the method, the path, the query, the
//! body, and the headers `host`, `x-amz-target` and the date. The body is always hashed here,
//! whatever the request says of it.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use data_encoding::HEXLOWER;
use hmac::{Hmac, KeyInit as _, Mac as _};
use http::header::{AUTHORIZATION, DATE, HOST};
use http::request::Parts;
use http::{HeaderMap, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use sha2::{Digest as _, Sha256};
use time::format_description::BorrowedFormatItem;
use time::macros::format_description;
use time::{OffsetDateTime, PrimitiveDateTime};

use crate::error::{Code, Error, Result};
use crate::{TARGET, query};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const AMZ_DATE: &str = "x-amz-date";
const SIGNATURE_PARAMETER: &str = "X-Amz-Signature";
const TIME_FORMAT: &[BorrowedFormatItem<'_>] =
    format_description!("[year][month][day]T[hour][minute][second]Z");
const MAX_SKEW: Duration = Duration::from_secs(15 * 60);
const MAX_PRESIGNED: Duration = Duration::from_secs(60 * 60);
const MAX_REGION_BYTES: usize = 64;
/// Each is looked up and hashed, so a list that repeats a long header would multiply its size.
const MAX_SIGNED_HEADERS: usize = 64;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// What a request says of its signature. Its time has been checked.
pub(crate) struct Signature {
    /// The access key id, the day, the region, the service and `aws4_request`, joined by slashes.
    credential: String,
    signed_headers: String,
    /// As [`TIME_FORMAT`].
    time: String,
    value: Vec<u8>,
    canonical_query: String,
}

pub(crate) fn is_present(headers: &HeaderMap, uri: &Uri) -> bool {
    let is_presigned = |query: &str| {
        query
            .split('&')
            .any(|it| it.starts_with("X-Amz-Algorithm="))
    };
    match headers.get(AUTHORIZATION) {
        Some(value) => value.as_bytes().starts_with(b"AWS4-"),
        None => uri.query().is_some_and(is_presigned),
    }
}

pub(crate) fn mismatch() -> Error {
    does_not_match(
        "the signature is not that of this request under this key's secret. \
         The body must be signed, and a proxy must keep the Host header",
    )
}

fn does_not_match(why: impl Into<Cow<'static, str>>) -> Error {
    Error::new(Code::SignatureDoesNotMatch, why)
}

fn incomplete(part: &str) -> Error {
    let text = format!("the signature's {part} is missing or malformed");
    Error::new(Code::IncompleteSignature, text)
}

impl Signature {
    pub(crate) fn read(request: &Parts, now: SystemTime) -> Result<Self> {
        if !is_present(&request.headers, &request.uri) {
            let text = "sign the request with a key pair from `buslane token --format aws`";
            return Err(Error::new(Code::MissingAuthenticationToken, text));
        }
        let query = query::pairs(request.uri.query().unwrap_or_default().as_bytes());
        let query = query.collect::<Result<Vec<_>>>()?;
        let header = |name: &str| request.headers.get(name)?.to_str().ok();
        let authorization = header(AUTHORIZATION.as_str());
        let in_query = |name: &str| {
            let mut named = query.iter().filter(|_| authorization.is_none());
            let found = named.find(|(key, _)| key.strip_prefix("X-Amz-") == Some(name));
            found.map(|(_, value)| &**value)
        };
        let (algorithm, fields) = match authorization {
            Some(text) => text.split_once(' ').unwrap_or((text, "")),
            None => (in_query("Algorithm").unwrap_or_default(), ""),
        };
        if algorithm != ALGORITHM {
            return Err(incomplete("algorithm, which must be AWS4-HMAC-SHA256,"));
        }
        let field = |name: &str| {
            let mut fields = fields.split(',').filter_map(|it| it.trim().split_once('='));
            let in_header = fields.find(|(key, _)| *key == name).map(|(_, value)| value);
            in_header.or(in_query(name)).ok_or_else(|| incomplete(name))
        };
        let (date_header, time) = match (authorization, header(AMZ_DATE)) {
            (None, _) => (None, in_query("Date").map(str::to_owned)),
            (_, Some(time)) => (Some(AMZ_DATE), Some(time.to_owned())),
            (_, None) => (Some("date"), header(DATE.as_str()).map(from_http_date)),
        };
        let signature = Self {
            credential: field("Credential")?.to_owned(),
            signed_headers: field("SignedHeaders")?.to_owned(),
            time: time.ok_or_else(|| incomplete("date"))?,
            value: (HEXLOWER.decode(field("Signature")?.as_bytes())).unwrap_or_default(),
            canonical_query: canonical_query(&query, authorization.is_none()),
        };
        let lifetime = match authorization {
            Some(_) => MAX_SKEW,
            None => (in_query("Expires").and_then(|seconds| seconds.parse().ok()))
                .map(|seconds| Duration::from_secs(seconds).min(MAX_PRESIGNED))
                .ok_or_else(|| incomplete("Expires"))?,
        };
        signature.check_time(now, lifetime)?;
        signature.check_scope()?;
        let target = request.headers.contains_key(TARGET).then_some(TARGET);
        signature.check_signed([Some(HOST.as_str()), date_header, target])?;
        let mut signed = signature.signed_headers.split(';');
        match signed.find(|name| !request.headers.contains_key(*name)) {
            Some(name) => Err(does_not_match(format!(
                "the signed header {name:.64} is absent"
            ))),
            None => Ok(signature),
        }
    }

    fn check_time(&self, now: SystemTime, lifetime: Duration) -> Result<()> {
        let time = PrimitiveDateTime::parse(&self.time, TIME_FORMAT);
        let age = OffsetDateTime::from(now) - time.map_err(|_| incomplete("date"))?.assume_utc();
        // The SDKs know these words, and correct their clocks by the answer's Date.
        if age > lifetime {
            let text = format!("Signature expired: {} is too long ago", self.time);
            return Err(does_not_match(text));
        } else if -age > MAX_SKEW {
            let text = format!("Signature not yet current: {} is in the future", self.time);
            return Err(does_not_match(text));
        }
        Ok(())
    }

    fn check_scope(&self) -> Result<()> {
        if self.credential.split('/').count() != 5
            || self.part(4) != "aws4_request"
            || self.region().len() > MAX_REGION_BYTES
        {
            return Err(incomplete("Credential"));
        }
        match self
            .time
            .split_once('T')
            .is_some_and(|(day, _)| day == self.part(1))
        {
            true => Ok(()),
            false => Err(does_not_match("the credential's day is not the request's")),
        }
    }

    fn check_signed(&self, required: [Option<&str>; 3]) -> Result<()> {
        let names = Vec::from_iter(self.signed_headers.split(';').take(MAX_SIGNED_HEADERS + 1));
        let is_repeat = |at: usize| {
            names[..at]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(names[at]))
        };
        if names.len() > MAX_SIGNED_HEADERS || (0..names.len()).any(is_repeat) {
            return Err(incomplete("SignedHeaders"));
        }
        match required
            .into_iter()
            .flatten()
            .find(|it| !names.contains(it))
        {
            Some(name) => Err(does_not_match(format!("the {name} header must be signed"))),
            None => Ok(()),
        }
    }

    fn part(&self, index: usize) -> &str {
        self.credential.split('/').nth(index).unwrap_or_default()
    }

    pub(crate) fn access_key_id(&self) -> &str {
        self.part(0)
    }

    pub(crate) fn region(&self) -> &str {
        self.part(2)
    }

    pub(crate) fn service(&self) -> &str {
        self.part(3)
    }

    /// Compares in constant time.
    pub(crate) fn matches(&self, request: &Parts, body: &[u8], secret: &str) -> bool {
        let scope = self.credential.split_once('/').unwrap_or_default().1;
        let next_key =
            |mac: Hmac<Sha256>, part| keyed(&mac.chain_update(part).finalize().into_bytes());
        let key = (scope.split('/')).fold(keyed(format!("AWS4{secret}").as_bytes()), next_key);
        let body_hash = HEXLOWER.encode(&Sha256::digest(body));
        let is_signed = |path: &str| {
            let hash = self.hash_request(request, path, &body_hash);
            let text = [ALGORITHM, &self.time, scope, &hash].join("\n");
            key.clone()
                .chain_update(text)
                .verify_slice(&self.value)
                .is_ok()
        };
        // Some SDKs sign a path without its repeated slashes, and others as it is.
        let path = request.uri.path();
        is_signed(path) || path.contains("//") && is_signed(&with_single_slashes(path))
    }

    fn hash_request(&self, request: &Parts, path: &str, body_hash: &str) -> String {
        let path = Cow::from(percent_encode(path.as_bytes(), RESERVED_IN_PATH));
        let mut text = Vec::with_capacity(512);
        for line in [request.method.as_str(), &path, &self.canonical_query] {
            text.extend_from_slice(line.as_bytes());
            text.push(b'\n');
        }
        for name in self.signed_headers.split(';') {
            text.extend_from_slice(name.as_bytes());
            text.push(b':');
            for (index, value) in request.headers.get_all(name).iter().enumerate() {
                text.extend((index > 0).then_some(b','));
                let words = value.as_bytes().split(u8::is_ascii_whitespace);
                for (index, word) in words.filter(|word| !word.is_empty()).enumerate() {
                    text.extend((index > 0).then_some(b' '));
                    text.extend_from_slice(word);
                }
            }
            text.push(b'\n');
        }
        for line in [&self.signed_headers, body_hash] {
            text.push(b'\n');
            text.extend_from_slice(line.as_bytes());
        }
        HEXLOWER.encode(&Sha256::digest(text))
    }
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

/// What is no HTTP date stays as it is.
fn from_http_date(text: &str) -> String {
    let time = httpdate::parse_http_date(text)
        .ok()
        .map(OffsetDateTime::from);
    let formatted = time.and_then(|time| time.format(TIME_FORMAT).ok());
    formatted.unwrap_or_else(|| text.to_owned())
}

fn canonical_query(pairs: &[query::Pair<'_>], is_presigned: bool) -> String {
    let encode = |text: &str| percent_encode(text.as_bytes(), RESERVED).to_string();
    let signed = (pairs.iter()).filter(|(name, _)| !is_presigned || name != SIGNATURE_PARAMETER);
    let mut pairs = Vec::from_iter(signed.map(|(name, value)| [encode(name), encode(value)]));
    pairs.sort_unstable();
    Vec::from_iter(pairs.iter().map(|pair| pair.join("="))).join("&")
}

fn with_single_slashes(path: &str) -> String {
    let mut characters = Vec::from_iter(path.chars());
    characters.dedup_by(|one, before| (*one, *before) == ('/', '/'));
    String::from_iter(characters)
}
