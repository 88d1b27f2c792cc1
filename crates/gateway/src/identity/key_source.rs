//! An issuer's current keys, kept fresh from its URL or file.
//!
//! A known key never waits for the issuer, and the last good set stays in use while the issuer is
//! down. However many unknown keys callers name, one load runs at a time, with a pause in between.

use std::error::Error;
use std::fs::File;
use std::io::Read as _;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use reqwest::{Client, Url, redirect};
use tokio::sync::Mutex;

use super::built_in::BuiltIn;
use super::jwks::{self, KeySet, PublicKey};
use super::{AuthError, KeyChanges};

/// How long a withdrawn key can stay in use when no token asks for a new one.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// The least time between two loads that callers cause.
const DEMAND_PAUSE: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1024 * 1024;
const UNKNOWN_KEY: AuthError =
    AuthError::Unauthenticated("the token's key (kid) is not one of its issuer's");

pub(super) enum KeySource {
    BuiltIn(Arc<BuiltIn>),
    Published(Arc<Published>),
}

impl KeySource {
    /// Reads the file now, so that a wrong path stops start-up.
    pub(super) async fn file(
        issuer: &str,
        path: &Path,
        changes: KeyChanges,
    ) -> Result<Self, String> {
        let location = Location::File(path.to_owned());
        let loaded = match location.load().await {
            Ok(keys) if keys.is_empty() => {
                Err("it has no RSA, EC or Ed25519 signing key with a kid".into())
            }
            other => other,
        };
        let keys =
            loaded.map_err(|cause| format!("jwks_file: cannot use {}: {cause}", path.display()))?;
        Ok(Self::watch(issuer, location, Some(keys), changes))
    }

    pub(super) fn url(issuer: &str, url: &str, changes: KeyChanges) -> Result<Self, String> {
        let url = Url::parse(url).map_err(|error| format!("jwks_url is not a URL: {error}"))?;
        let mut client = Client::builder()
            .user_agent(concat!("buslane/", env!("CARGO_PKG_VERSION")))
            .timeout(FETCH_TIMEOUT)
            .redirect(redirect::Policy::none());
        match url.scheme() {
            "https" => {}
            // Without this, a machine that has no root certificates could not build the client.
            "http" => client = client.tls_certs_only([]),
            _ => return Err("jwks_url must start with https:// or http://".into()),
        }
        if is_loopback(&url) {
            client = client.no_proxy();
        } else if url.scheme() == "http" {
            tracing::warn!(
                issuer,
                "keys fetched without TLS can be replaced on the way"
            );
        }
        let client = client.build().map_err(|error| with_causes(&error))?;
        Ok(Self::watch(
            issuer,
            Location::Url(client, url),
            None,
            changes,
        ))
    }

    fn watch(issuer: &str, location: Location, keys: Option<KeySet>, changes: KeyChanges) -> Self {
        let first_load_in = match keys {
            Some(_) => REFRESH_INTERVAL,
            None => Duration::ZERO,
        };
        let published = Arc::new(Published {
            issuer: issuer.to_owned(),
            location,
            keys: RwLock::new(keys),
            last_demand: Arc::default(),
            changes,
        });
        tokio::spawn(refresh_regularly(Arc::downgrade(&published), first_load_in));
        Self::Published(published)
    }

    pub(super) async fn find(&self, key_id: &str) -> Result<Arc<PublicKey>, AuthError> {
        match self {
            Self::BuiltIn(built_in) => built_in.find(key_id).await.ok_or(UNKNOWN_KEY),
            Self::Published(published) => match published.known(key_id) {
                Ok(key) => Ok(key),
                Err(_) => published.demand(key_id).await,
            },
        }
    }
}

pub(super) struct Published {
    issuer: String,
    location: Location,
    /// `None` until the first load succeeds.
    keys: RwLock<Option<KeySet>>,
    /// When the last load that a caller caused ended. Held during every load.
    last_demand: Arc<Mutex<Option<Instant>>>,
    changes: KeyChanges,
}

impl Published {
    fn known(&self, key_id: &str) -> Result<Arc<PublicKey>, AuthError> {
        match &*self.keys.read() {
            Some(keys) => keys.get(key_id).cloned().ok_or(UNKNOWN_KEY),
            None => Err(AuthError::Unauthenticated(
                "the keys of the token's issuer could not be fetched",
            )),
        }
    }

    async fn demand(self: &Arc<Self>, key_id: &str) -> Result<Arc<PublicKey>, AuthError> {
        let mut last_demand = self.last_demand.clone().lock_owned().await;
        let rested = last_demand.is_none_or(|ended| ended.elapsed() >= DEMAND_PAUSE);
        if rested && self.known(key_id).is_err() {
            // A task of its own, so that hanging up neither cancels the load nor skips the pause.
            let published = self.clone();
            let load = tokio::spawn(async move {
                published.refresh().await;
                *last_demand = Some(Instant::now());
            });
            load.await.ok();
        }
        self.known(key_id)
    }

    async fn refresh(&self) {
        match self.location.load().await {
            Ok(fresh) => {
                if fresh.is_empty() {
                    tracing::warn!(issuer = self.issuer, "the issuer lists no usable key");
                }
                // Replacing the set makes every cached token of this issuer be checked again.
                let mut keys = self.keys.write();
                if keys.as_ref() != Some(&fresh) {
                    *keys = Some(fresh);
                    self.changes.send_replace(());
                }
            }
            Err(cause) => {
                tracing::warn!(issuer = self.issuer, cause, "cannot load the issuer's keys");
            }
        }
    }
}

async fn refresh_regularly(published: Weak<Published>, first_load_in: Duration) {
    tokio::time::sleep(first_load_in).await;
    while let Some(published) = published.upgrade() {
        let turn = published.last_demand.lock().await;
        published.refresh().await;
        drop(turn);
        drop(published);
        tokio::time::sleep(REFRESH_INTERVAL).await;
    }
}

enum Location {
    Url(Client, Url),
    File(PathBuf),
}

impl Location {
    async fn load(&self) -> Result<KeySet, String> {
        let document = match self {
            Self::Url(client, url) => fetch(client, url).await?,
            Self::File(path) => {
                let path = path.clone();
                let read = tokio::task::spawn_blocking(move || read(&path)).await;
                let read = read.map_err(|error| error.to_string())?;
                read.map_err(|error| error.to_string())?
            }
        };
        if document.len() > MAX_DOCUMENT_BYTES {
            return Err("it is larger than 1 MiB".into());
        }
        jwks::parse(&document)
    }
}

/// Stops reading just past the limit.
fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut document = Vec::new();
    let mut file = File::open(path)?.take(MAX_DOCUMENT_BYTES as u64 + 1);
    file.read_to_end(&mut document)?;
    Ok(document)
}

/// Stops reading just past the limit.
async fn fetch(client: &Client, url: &Url) -> Result<Vec<u8>, String> {
    let describe = |error: reqwest::Error| with_causes(&error.without_url());
    let mut response = client.get(url.clone()).send().await.map_err(describe)?;
    if !response.status().is_success() {
        return Err(format!("the issuer answered {}", response.status()));
    }
    let mut document = Vec::new();
    while document.len() <= MAX_DOCUMENT_BYTES
        && let Some(chunk) = response.chunk().await.map_err(describe)?
    {
        document.extend_from_slice(&chunk);
    }
    Ok(document)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn with_causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let texts: Vec<_> = chain.map(ToString::to_string).collect();
    texts.join(": ")
}
