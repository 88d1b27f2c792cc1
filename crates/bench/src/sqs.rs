//! A lean SQS client: the JSON protocol, with every request signed.

use anyhow::Result;
use data_encoding::HEXLOWER;
use hmac::{Hmac, KeyInit as _, Mac as _};
use sha2::{Digest as _, Sha256};
use time::OffsetDateTime;
use time::macros::format_description;

use crate::http;
use crate::server::Server;

const SIGNED_HEADERS: &str = "host;x-amz-date;x-amz-target";

pub(crate) struct Connection {
    http: http::Connection,
    host: String,
    /// When it was opened. A signature with this time is good for 15 minutes.
    time: String,
    scope: String,
    key_id: String,
    key: Hmac<Sha256>,
}

impl Connection {
    pub(crate) async fn open(server: &Server) -> Result<Self> {
        let format = format_description!("[year][month][day]T[hour][minute][second]Z");
        let time = OffsetDateTime::now_utc().format(format)?;
        let (pair, scope) = (
            server.key_pair()?,
            format!("{}/us-east-1/sqs/aws4_request", &time[..8]),
        );
        let mut key =
            Hmac::<Sha256>::new_from_slice(format!("AWS4{}", pair.secret_access_key).as_bytes())?;
        for part in scope.split('/') {
            key = Hmac::new_from_slice(&key.chain_update(part).finalize().into_bytes())?;
        }
        Ok(Self {
            http: http::Connection::open(&server.api, "").await?,
            host: server.api.clone(),
            time,
            scope,
            key_id: pair.access_key_id,
            key,
        })
    }

    /// Returns the body of a successful answer.
    pub(crate) async fn call(&mut self, action: &str, body: &str) -> Result<&[u8]> {
        let Self {
            host,
            time,
            scope,
            key_id,
            ..
        } = &*self;
        let hash = |text: &str| HEXLOWER.encode(&Sha256::digest(text));
        let signed = format!("host:{host}\nx-amz-date:{time}\nx-amz-target:AmazonSQS.{action}\n");
        let request = hash(&format!(
            "POST\n/\n\n{signed}\n{SIGNED_HEADERS}\n{}",
            hash(body)
        ));
        let mac = (self.key.clone())
            .chain_update(format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{request}"));
        self.http.headers = format!(
            "{}content-type: application/x-amz-json-1.0\r\nauthorization: AWS4-HMAC-SHA256 \
             Credential={key_id}/{scope}, SignedHeaders={SIGNED_HEADERS}, Signature={}\r\n",
            signed.replace('\n', "\r\n"),
            HEXLOWER.encode(&mac.finalize().into_bytes()),
        );
        self.http.call("POST", "/", body).await
    }
}
