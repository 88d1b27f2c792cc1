//! The tenant API, as the commands call it.

use std::cell::{Cell, OnceCell};
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, anyhow, ensure};
use reqwest::header::{CONTENT_TYPE, DATE, RETRY_AFTER};
use reqwest::{Method, Response, Url, redirect};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::credential::Credential;
use super::failure::{self, ForeignAnswer, Refusal, Unreachable, UsageError};
use crate::table;

/// The longest wait that the server grants one call, and the most entries in a batch or a page.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(30);
pub(super) const MAX_BATCH: usize = 1000;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(90);
/// How long after its wait the answer to a poll may begin. Past that, the connection is dead.
const POLL_MARGIN: Duration = Duration::from_secs(15);
/// 16 MiB of messages, each byte of which JSON may write as six.
const MAX_ANSWER_BYTES: usize = 128 << 20;
const MAX_THROTTLED_TRIES: usize = 10;
const MAX_THROTTLED_PAUSE: Duration = Duration::from_secs(10);

/// The answer `{"ok": true}`. As a `Value`, any proxy's 200 could pass for it.
#[derive(Deserialize)]
pub(super) struct Confirmation {
    #[serde(rename = "ok")]
    _ok: bool,
}

/// How a call is sent.
#[derive(Clone, Copy)]
pub(super) enum Sending {
    Plain,
    /// The server may hold it for this long.
    Poll(Duration),
    /// Past the pool, whose connections may all be dead.
    OnNewConnection,
}

pub(super) struct Api {
    http: reqwest::Client,
    unpooled: OnceCell<reqwest::Client>,
    base: Url,
    credential: Credential,
    /// Our clock and the server's `Date`, at its last answer.
    clocks: Cell<Option<(SystemTime, SystemTime)>>,
}

impl Api {
    pub(super) fn new(base: Url, credential: Credential) -> anyhow::Result<Self> {
        Ok(Self {
            http: http_client(&base, usize::MAX)?,
            unpooled: OnceCell::new(),
            base,
            credential,
            clocks: Cell::default(),
        })
    }

    /// Whether a long-running command should give up. No proxy's answer can say so.
    pub(super) fn is_final(&self, error: &anyhow::Error) -> bool {
        match failure::status(error) {
            Some(401) => !self.credential.is_renewable(),
            _ => !failure::is_transient(error),
        }
    }

    /// Refuses an answer without `member`, so that no proxy's 200 passes for a stored write.
    pub(super) fn having(&self, member: &str, answer: Value) -> Result<Value, ForeignAnswer> {
        match answer.get(member) {
            Some(_) => Ok(answer),
            None => Err(ForeignAnswer {
                url: self.address(),
                status: 200,
            }),
        }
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
        self.query_as(Sending::Plain, path, query).await
    }

    pub(super) async fn query_as<T: DeserializeOwned>(
        &self,
        sending: Sending,
        path: &[&str],
        query: &[(&str, String)],
    ) -> anyhow::Result<T> {
        let mut url = self.url(path)?;
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.call(sending, Method::GET, url, Vec::new()).await
    }

    /// The server reads a `null` field as one that is absent.
    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: impl Serialize,
    ) -> anyhow::Result<T> {
        self.post_as(Sending::Plain, path, body).await
    }

    pub(super) async fn post_as<T: DeserializeOwned>(
        &self,
        sending: Sending,
        path: &[&str],
        body: impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(
            sending,
            Method::POST,
            self.url(path)?,
            serde_json::to_vec(&body)?,
        )
        .await
    }

    pub(super) async fn put(&self, path: &[&str], body: impl Serialize) -> anyhow::Result<Value> {
        self.call(
            Sending::Plain,
            Method::PUT,
            self.url(path)?,
            serde_json::to_vec(&body)?,
        )
        .await
    }

    /// A PUT alone would answer a misspelt name by asking for the settings of a new one.
    pub(super) async fn set_paused(&self, path: &[&str], paused: bool) -> anyhow::Result<Value> {
        self.get::<Value>(path).await?;
        self.put(path, serde_json::json!({"paused": paused})).await
    }

    pub(super) async fn delete(&self, path: &[&str]) -> anyhow::Result<()> {
        self.delete_with(path, &[]).await
    }

    pub(super) async fn delete_with(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> anyhow::Result<()> {
        let mut url = self.url(path)?;
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.call(Sending::Plain, Method::DELETE, url, Vec::new())
            .await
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
        sending: Sending,
        method: Method,
        url: Url,
        body: Vec<u8>,
    ) -> anyhow::Result<T> {
        let mut token = self.credential.bearer();
        let (mut tries, mut may_renew) = (1, self.credential.is_renewable());
        loop {
            let request = self.client(sending)?.request(method.clone(), url.clone());
            let request = request.body(body.clone()).bearer_auth(&token);
            let response = self.send(sending, request).await?;
            // Only a 429 and buslane's own 401 are sure to have changed nothing.
            let pause = header(&response, RETRY_AFTER.as_str()).and_then(|text| text.parse().ok());
            if let Some(seconds) =
                pause.filter(|_| response.status() == 429 && tries < MAX_THROTTLED_TRIES)
            {
                tokio::time::sleep(Duration::from_secs(seconds).min(MAX_THROTTLED_PAUSE)).await;
                tries += 1;
                continue;
            }
            match self.answer(&method, response).await {
                Err(error) if may_renew && failure::status(&error) == Some(401) => {
                    (token, may_renew) = (self.credential.renew(), false);
                }
                outcome => return outcome,
            }
        }
    }

    fn client(&self, sending: Sending) -> anyhow::Result<&reqwest::Client> {
        match (sending, self.unpooled.get()) {
            (Sending::Plain | Sending::Poll(_), _) => Ok(&self.http),
            (Sending::OnNewConnection, Some(client)) => Ok(client),
            (Sending::OnNewConnection, None) => {
                let client = http_client(&self.base, 0)?;
                Ok(self.unpooled.get_or_init(|| client))
            }
        }
    }

    async fn send(
        &self,
        sending: Sending,
        request: reqwest::RequestBuilder,
    ) -> Result<Response, Unreachable> {
        let allowed = match sending {
            Sending::Poll(wait) => wait + POLL_MARGIN,
            Sending::Plain | Sending::OnNewConnection => CALL_TIMEOUT,
        };
        match tokio::time::timeout(allowed, request.send()).await {
            Ok(sent) => sent.map_err(|error| self.unreachable(error)),
            Err(_) => Err(Unreachable {
                url: self.address(),
                may_have_arrived: true,
                cause: "operation timed out".into(),
            }),
        }
    }

    async fn answer<T: DeserializeOwned>(
        &self,
        method: &Method,
        response: Response,
    ) -> anyhow::Result<T> {
        let status = response.status();
        let date = header(&response, DATE.as_str()).map(httpdate::parse_http_date);
        let is_labelled = header(&response, CONTENT_TYPE.as_str())
            .is_some_and(|kind| kind.starts_with("application/problem+json"));
        let received = SystemTime::now();
        let body = self.read(response).await?;
        let foreign = || ForeignAnswer {
            url: self.address(),
            status: status.as_u16(),
        };
        if !status.is_success() {
            let refusal = own_refusal(status.as_u16(), is_labelled, &body);
            return Err(refusal.map_or_else(|| foreign().into(), anyhow::Error::from));
        }
        // buslane answers a deletion with 204, and everything else with an object.
        let json: &[u8] = match *method == Method::DELETE {
            true if status == 204 => b"null",
            false if body.trim_ascii_start().starts_with(b"{") => &body,
            _ => return Err(foreign().into()),
        };
        let answer = serde_json::from_slice(json).with_context(foreign)?;
        if let Some(Ok(theirs)) = date {
            self.clocks.set(Some((received, theirs)));
        }
        Ok(answer)
    }

    fn address(&self) -> String {
        self.base.as_str().trim_end_matches('/').to_owned()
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
            url: self.address(),
            may_have_arrived: !error.is_connect(),
            cause: anyhow!(error).root_cause().to_string(),
        }
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The refusal, if `body` is buslane's own problem document.
fn own_refusal(status: u16, is_labelled: bool, body: &[u8]) -> Option<Refusal> {
    let problem: Value = serde_json::from_slice(body).ok()?;
    let is_own = problem["status"] == status && (is_labelled || problem["type"] == "about:blank");
    serde_json::from_value(problem).ok().filter(|_| is_own)
}

fn http_client(base: &Url, most_idle_connections: usize) -> anyhow::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(CALL_TIMEOUT)
        .pool_max_idle_per_host(most_idle_connections)
        // Shorter than the server lets a connection idle.
        .pool_idle_timeout(Duration::from_secs(10));
    let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || (host.parse()).is_ok_and(|address: IpAddr| address.is_loopback()) {
        builder = builder.no_proxy();
    }
    if base.scheme() == "http" {
        // Loading the system's roots is slow, and fails on a machine that has none.
        builder = builder.tls_certs_only([]);
    }
    builder.build().context("cannot set up HTTP")
}
