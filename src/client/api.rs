//! The tenant API, as the commands call it.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, anyhow, ensure};
use buslane_api::identity::Keyring;
use buslane_bus::{Backoff, Org};
use reqwest::header::{DATE, RETRY_AFTER};
use reqwest::{Method, Response, Url, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::failure::{self, Refusal, Unreachable, UsageError};
use super::{output, table};

/// The longest wait that the server grants one call, and the most entries in a batch or a page.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(30);
pub(super) const MAX_BATCH: usize = 1000;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(90);
/// 16 MiB of messages, each byte of which JSON may write as six.
const MAX_ANSWER_BYTES: usize = 128 << 20;
const MAX_THROTTLED_TRIES: usize = 10;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
const LOCAL_TOKEN_LIFETIME: Duration = Duration::from_secs(600);

pub(super) enum Credential {
    Token(String),
    /// Signs short-lived tokens as they are needed, so that a worker can run for ever.
    Local {
        keyring: Box<Keyring>,
        org: Org,
        current: RefCell<Option<(String, SystemTime)>>,
    },
}

impl Credential {
    /// Takes a token as it is pasted: perhaps after `Bearer`, perhaps wrapped over several lines.
    pub(super) fn token(text: &str) -> anyhow::Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let token: String = (text
            .strip_prefix("Bearer ")
            .unwrap_or(text)
            .split_whitespace())
        .collect();
        ensure!(
            token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token holds characters that no token has; copy it again"
        );
        Ok(Self::Token(token))
    }

    pub(super) fn local(keyring: Keyring, org: Org) -> Self {
        Self::Local {
            keyring: Box::new(keyring),
            org,
            current: RefCell::default(),
        }
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self, Self::Local { .. })
    }

    fn bearer(&self) -> anyhow::Result<String> {
        match self {
            Self::Token(token) => Ok(token.clone()),
            Self::Local {
                keyring,
                org,
                current,
            } => {
                let now = SystemTime::now();
                let (token, renewal) = match current.take().filter(|(_, renewal)| now < *renewal) {
                    Some(fresh) => fresh,
                    None => (
                        keyring.mint(org, LOCAL_TOKEN_LIFETIME)?,
                        now + LOCAL_TOKEN_LIFETIME / 2,
                    ),
                };
                current.replace(Some((token.clone(), renewal)));
                Ok(token)
            }
        }
    }
}

pub(super) struct Api {
    http: reqwest::Client,
    base: Url,
    credential: Credential,
    /// Our clock and the server's `Date`, at its last answer.
    clocks: Cell<Option<(SystemTime, SystemTime)>>,
}

impl Api {
    pub(super) fn new(base: Url, credential: Credential) -> anyhow::Result<Self> {
        let mut builder = reqwest::Client::builder()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(CALL_TIMEOUT)
            // Shorter than the server lets a connection idle.
            .pool_idle_timeout(Duration::from_secs(10));
        let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost"
            || host
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback())
        {
            builder = builder.no_proxy();
        }
        if base.scheme() == "http" {
            // Loading the system's roots is slow, and fails on a machine that has none.
            builder = builder.tls_certs_only([]);
        }
        Ok(Self {
            http: builder.build().context("cannot set up HTTP")?,
            base,
            credential,
            clocks: Cell::default(),
        })
    }

    /// A path is the segments after `/v1`.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> anyhow::Result<T> {
        self.query(path, &[]).await
    }

    pub(super) async fn query<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> anyhow::Result<T> {
        let mut url = self.url(path)?;
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.call(Method::GET, url, Vec::new()).await
    }

    /// The server reads a `null` field as one that is absent.
    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(Method::POST, self.url(path)?, serde_json::to_vec(&body)?)
            .await
    }

    pub(super) async fn put(&self, path: &[&str], body: Value) -> anyhow::Result<Value> {
        self.call(Method::PUT, self.url(path)?, serde_json::to_vec(&body)?)
            .await
    }

    pub(super) async fn delete(&self, path: &[&str]) -> anyhow::Result<()> {
        self.call(Method::DELETE, self.url(path)?, Vec::new()).await
    }

    /// Every page of a listing whose entries are under `key`.
    pub(super) async fn list(&self, path: &[&str], key: &str) -> anyhow::Result<Vec<Value>> {
        let mut all = Vec::new();
        loop {
            let paging = [
                ("limit", MAX_BATCH.to_string()),
                ("offset", all.len().to_string()),
            ];
            let page: Value = self.query(path, &paging).await?;
            let entries = table::entries(&page[key]);
            all.extend_from_slice(entries);
            if entries.is_empty() || page["total"].as_u64() <= Some(all.len() as u64) {
                return Ok(all);
            }
        }
    }

    /// How long until the server's clock shows `time`. Ours is trusted as far as it agrees with
    /// the server's `Date`, which has whole seconds and is renewed once a second.
    pub(super) fn time_until(&self, time: SystemTime) -> Duration {
        let now = SystemTime::now();
        let now = self.clocks.get().map_or(now, |(ours, theirs)| {
            let since = now.duration_since(ours).unwrap_or_default();
            ours.clamp(theirs, theirs + Duration::from_secs(2)) + since
        });
        time.duration_since(now).unwrap_or_default()
    }

    fn url(&self, path: &[&str]) -> anyhow::Result<Url> {
        // A URL drops these, which would turn the deletion of a key into that of its bucket.
        let is_dropped =
            |name: &&&str| matches!(**name, "" | "." | "..") || name.contains(char::is_control);
        if let Some(name) = path.iter().find(is_dropped) {
            return Err(UsageError(format!("{name:?} is not a valid name")).into());
        }
        let mut url = self.base.clone();
        (url.path_segments_mut()
            .map_err(|()| anyhow!("the URL can have no path"))?)
        .pop_if_empty()
        .push("v1")
        .extend(path);
        Ok(url)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        url: Url,
        body: Vec<u8>,
    ) -> anyhow::Result<T> {
        let mut tries = 1;
        let response = loop {
            let request = self
                .http
                .request(method.clone(), url.clone())
                .body(body.clone());
            let sent = request.bearer_auth(self.credential.bearer()?).send().await;
            let response = sent.map_err(|error| self.unreachable(error))?;
            // Only a 429 is sure to have changed nothing.
            let pause = header(&response, RETRY_AFTER.as_str()).and_then(|text| text.parse().ok());
            match pause.filter(|_| response.status() == 429 && tries < MAX_THROTTLED_TRIES) {
                Some(seconds) => {
                    tokio::time::sleep(Duration::from_secs(seconds).min(MAX_RETRY_DELAY)).await
                }
                None => break response,
            }
            tries += 1;
        };
        if let Some(Ok(theirs)) = header(&response, DATE.as_str()).map(httpdate::parse_http_date) {
            self.clocks.set(Some((SystemTime::now(), theirs)));
        }
        let status = response.status();
        let body = self.read(response).await?;
        let wrong_server = || {
            format!(
                "the answer is not a buslane API's; is {} the right --url?",
                self.base
            )
        };
        if status.is_success() {
            let json = if body.is_empty() { b"null" } else { &body[..] };
            return serde_json::from_slice(json).with_context(wrong_server);
        }
        Err(match serde_json::from_slice::<Refusal>(&body) {
            Ok(refusal) => refusal.into(),
            // A proxy answered for a server that is down.
            Err(_) if status.is_server_error() => anyhow!(Refusal {
                status: status.as_u16(),
                code: "unavailable".into(),
                detail: format!("{} is not serving", self.base),
            }),
            Err(_) => anyhow!("{} (status {status})", wrong_server()),
        })
    }

    async fn read(&self, mut response: Response) -> anyhow::Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = (response.chunk().await).map_err(|error| self.unreachable(error))? {
            body.extend_from_slice(&chunk);
            ensure!(
                body.len() <= MAX_ANSWER_BYTES,
                "the answer is larger than 128 MiB"
            );
        }
        Ok(body)
    }

    fn unreachable(&self, error: reqwest::Error) -> Unreachable {
        Unreachable {
            url: self.base.as_str().trim_end_matches('/').to_owned(),
            may_have_arrived: !error.is_connect(),
            cause: anyhow!(error).root_cause().to_string(),
        }
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Retries a long-running command's calls through an outage. A server that has never answered is
/// more likely a wrong address, so that is an error at once.
#[derive(Default)]
pub(super) struct Retry {
    /// `None` until the server has answered.
    backoff: Option<Backoff>,
}

impl Retry {
    /// Returns `None`, after a delay, if the call should be made again.
    pub(super) async fn check<T>(
        &mut self,
        outcome: anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        match (outcome, &mut self.backoff) {
            (Ok(answer), backoff) => {
                *backoff = Some(Backoff::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY));
                Ok(Some(answer))
            }
            (Err(error), Some(backoff)) if failure::is_transient(&error) => {
                output::note(format_args!("{error:#}; trying again"));
                backoff.wait().await;
                Ok(None)
            }
            (Err(error), _) => Err(error),
        }
    }
}
