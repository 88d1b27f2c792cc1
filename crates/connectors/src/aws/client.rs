//! One AWS service's endpoint and credentials.

use aws_lc_rs::{digest, hmac};
use buslane_queue::connector::Failure;
use bytes::Bytes;
use reqsign_aws_v4::{
    Credential, DefaultCredentialProvider, RequestSigner, StaticCredentialProvider,
};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error, FileRead, HttpSend, OsEnv, Signer};

use super::errors::rejection;
use crate::messages::is_name;
use crate::network::{Address, HTTP, tls, unreachable};
use crate::settings::{self, Settings, invalid};

/// How long one lookup of credentials may take.
const LOOKUP_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

pub(super) struct Client {
    http: reqwest::Client,
    endpoint: String,
    signer: Signer<Credential>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Client {
    pub(super) fn new(service: &str, settings: &Settings) -> settings::Result<Self> {
        let region = (settings.region.clone())
            .or_else(|| variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")));
        let given = settings
            .url
            .as_ref()
            .map(|_| Address::of(settings, &HTTP))
            .transpose()?;
        let is_emulator = given.as_ref().is_some_and(|address| !address.is_secure);
        let region = region.or_else(|| is_emulator.then(|| "us-east-1".to_owned()));
        let region = region.filter(|region| is_name(region, 64, ""));
        let region = region.ok_or_else(|| invalid(r#"region must be given, like "eu-west-1""#))?;
        let endpoint = match &given {
            Some(address) if is_emulator => format!("http://{}/", address.authority()),
            Some(address) => format!("https://{}/", address.authority()),
            None if region.starts_with("cn-") => {
                format!("https://{service}.{region}.amazonaws.com.cn/")
            }
            None => format!("https://{service}.{region}.amazonaws.com/"),
        };
        // This drops a default port, as the Host header will, so that the two are signed alike.
        let endpoint = reqwest::Url::parse(&endpoint).map_err(invalid)?.into();

        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let builder = match is_emulator {
            true => builder.no_proxy(),
            false => builder.tls_backend_preconfigured(tls(settings)?),
        };
        let lookups = reqwest::Client::builder().timeout(LOOKUP_TIMEOUT).build();
        let platform = Platform(lookups.map_err(invalid)?);
        let context = Context::new()
            .with_env(OsEnv)
            .with_crypto(platform.clone())
            .with_file_read(platform.clone())
            .with_http_send(platform);
        let signing = RequestSigner::new(service, &region);
        let signer = match fixed_credentials(settings, is_emulator)? {
            Some(fixed) => Signer::new(context, fixed, signing),
            None => Signer::new(context, DefaultCredentialProvider::new(), signing),
        };
        Ok(Self {
            http: builder.build().map_err(invalid)?,
            endpoint,
            signer,
        })
    }

    /// Returns the body of a successful answer. The body of any other goes into the error.
    pub(super) async fn post(
        &self,
        headers: &[(&str, &str)],
        body: String,
    ) -> Result<Bytes, Failure> {
        let hash = digest::digest(&digest::SHA256, body.as_bytes());
        let hash: String = hash
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let mut request = http::Request::post(&self.endpoint).header("x-amz-content-sha256", hash);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let (mut head, body) = request.body(body).map_err(Failure::refused)?.into_parts();
        let signed = self.signer.sign(&mut head, None).await;
        signed.map_err(|error| Failure::Denied(error.to_string()))?;
        let request = http::Request::from_parts(head, body)
            .try_into()
            .map_err(unreachable)?;
        let answer = self.http.execute(request).await.map_err(unreachable)?;
        let (status, body) = (answer.status(), answer.bytes().await.map_err(unreachable)?);
        let words = || {
            format!(
                "{status} {}",
                String::from_utf8_lossy(&body[..body.len().min(512)])
            )
        };
        match status.as_u16() {
            200 => Ok(body),
            401 | 403 => Err(Failure::Denied(words())),
            500.. => Err(Failure::Unreachable(words())),
            _ => Err(rejection(&body).unwrap_or_else(|| Failure::Refused(words()))),
        }
    }
}

/// `None` leaves it to the default chain, which is never asked on behalf of a plain-HTTP endpoint.
fn fixed_credentials(
    settings: &Settings,
    is_emulator: bool,
) -> settings::Result<Option<StaticCredentialProvider>> {
    let or_dummy = |name| variable(name).unwrap_or_else(|| "unused".to_owned());
    let token = settings.session_token.as_ref();
    let fixed = match (&settings.access_key_id, &settings.secret_access_key, token) {
        (Some(id), Some(secret), _) => StaticCredentialProvider::new(id, secret),
        (None, None, None) if is_emulator => StaticCredentialProvider::new(
            &or_dummy("AWS_ACCESS_KEY_ID"),
            &or_dummy("AWS_SECRET_ACCESS_KEY"),
        ),
        (None, None, None) => return Ok(None),
        _ => {
            return Err(invalid(
                "access_key_id and secret_access_key must both be given",
            ));
        }
    };
    Ok(Some(match token {
        Some(token) => fixed.with_session_token(token),
        None => fixed,
    }))
}

/// The hashing, file and HTTP calls that the signer needs, from the libraries that are in the build anyway.
#[derive(Clone, Debug)]
struct Platform(reqwest::Client);

fn unexpected(cause: impl ToString) -> Error {
    Error::unexpected(cause.to_string())
}

fn array<const N: usize>(bytes: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(unexpected)
}

impl CryptoProvider for Platform {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key),
            input,
        ))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

impl FileRead for Platform {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        let path = path.to_owned();
        let read = tokio::task::spawn_blocking(move || std::fs::read(path)).await;
        read.map_err(unexpected)?.map_err(unexpected)
    }
}

impl HttpSend for Platform {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        let request = request.try_into().map_err(unexpected)?;
        let answer = self.0.execute(request).await.map_err(unexpected)?;
        let (status, headers) = (answer.status(), answer.headers().clone());
        let mut response = http::Response::new(answer.bytes().await.map_err(unexpected)?);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}
