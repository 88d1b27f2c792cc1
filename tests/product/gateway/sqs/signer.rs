//! Signature Version 4, in parts that a test can alter before or after signing.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac::{HMAC_SHA256, Key, sign};
use time::OffsetDateTime;
use time::macros::format_description;

use super::*;

#[derive(Clone)]
pub(super) struct Draft {
    pub(super) sqs: Sqs,
    pub(super) method: Method,
    pub(super) path: String,
    /// Already encoded.
    pub(super) query: BTreeMap<String, String>,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) body: Vec<u8>,
    pub(super) time: OffsetDateTime,
    pub(super) service: &'static str,
    /// What is signed in place of the body's hash.
    pub(super) body_hash: Option<&'static str>,
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    String::from_iter(bytes.as_ref().iter().map(|byte| format!("{byte:02x}")))
}

impl Draft {
    pub(super) fn form(sqs: &Sqs, body: &str) -> Self {
        Self {
            sqs: sqs.clone(),
            method: Method::POST,
            path: "/".to_owned(),
            query: BTreeMap::new(),
            headers: [("host".to_owned(), "queues.invalid:81".to_owned())].into(),
            body: body.into(),
            time: OffsetDateTime::now_utc(),
            service: "sqs",
            body_hash: None,
        }
    }

    pub(super) fn json(sqs: &Sqs, action: &str, input: Value) -> Self {
        Self::form(sqs, &input.to_string()).header("x-amz-target", &format!("AmazonSQS.{action}"))
    }

    pub(super) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.to_owned(), value.to_owned());
        self
    }

    pub(super) fn parameter(mut self, name: &str, value: &str) -> Self {
        self.query.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Signs the headers that it has now, and its date.
    pub(super) fn signed(self) -> Self {
        let stamp = self.stamp();
        self.header("x-amz-date", &stamp).signed_as_it_is()
    }

    pub(super) fn signed_as_it_is(self) -> Self {
        let (key, scope, names) = (&self.sqs.key_id, self.scope(), self.header_names());
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={key}/{scope}, SignedHeaders={names}, Signature={}",
            self.signature()
        );
        self.header("authorization", &authorization)
    }

    pub(super) fn presigned(self, seconds: u32) -> Self {
        let credential = format!("{}/{}", self.sqs.key_id, self.scope()).replace('/', "%2F");
        let (stamp, names) = (self.stamp(), self.header_names());
        let draft = (self.parameter("X-Amz-Algorithm", "AWS4-HMAC-SHA256"))
            .parameter("X-Amz-Credential", &credential)
            .parameter("X-Amz-Date", &stamp)
            .parameter("X-Amz-Expires", &seconds.to_string())
            .parameter("X-Amz-SignedHeaders", &names);
        let signature = draft.signature();
        draft.parameter("X-Amz-Signature", &signature)
    }

    pub(super) fn stamp(&self) -> String {
        let format = format_description!("[year][month][day]T[hour][minute][second]Z");
        self.time.format(format).unwrap()
    }

    fn scope(&self) -> String {
        format!(
            "{}/eu-west-1/{}/aws4_request",
            &self.stamp()[..8],
            self.service
        )
    }

    fn header_names(&self) -> String {
        Vec::from_iter(self.headers.keys().cloned()).join(";")
    }

    fn query_text(&self) -> String {
        Vec::from_iter(
            self.query
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        )
        .join("&")
    }

    fn signature(&self) -> String {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}:{value}\n"));
        let request = [
            self.method.to_string(),
            self.path.replace('%', "%25"),
            self.query_text(),
            String::from_iter(headers),
            self.header_names(),
            (self.body_hash).map_or_else(|| hex(digest(&SHA256, &self.body)), str::to_owned),
        ];
        let hash = hex(digest(&SHA256, request.join("\n").as_bytes()));
        let (scope, first) = (
            self.scope(),
            format!("AWS4{}", self.sqs.secret).into_bytes(),
        );
        let text = format!("AWS4-HMAC-SHA256\n{}\n{scope}\n{hash}", self.stamp());
        let next = |key: Vec<u8>, part: &str| {
            let tag = sign(&Key::new(HMAC_SHA256, &key), part.as_bytes());
            tag.as_ref().to_vec()
        };
        hex(scope.split('/').chain([text.as_str()]).fold(first, next))
    }

    pub(super) async fn send(self) -> Reply {
        let target = format!("{}?{}", self.path, self.query_text());
        let anonymous = self.sqs.http.with_token("");
        let mut request = anonymous.request(self.method, target.trim_end_matches('?'));
        for (name, value) in self.headers {
            request = request.header(name, value);
        }
        Reply::of(request.body(self.body)).await
    }
}
