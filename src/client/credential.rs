//! The token for each request. One that comes from a file follows that file as it changes.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use buslane_api::identity::Keyring;
use buslane_bus::Org;

use crate::settings::Secret;

const LOCAL_TOKEN_LIFETIME: Duration = Duration::from_secs(600);

pub(super) struct Credential {
    source: Source,
    /// Stands in while the source cannot be read, as when its file is being replaced.
    last: RefCell<String>,
}

enum Source {
    Fixed,
    File(Secret),
    /// Signs short-lived tokens as they are needed, so that a worker can run for ever.
    SigningKey {
        path: PathBuf,
        org: Org,
        renewal: RefCell<SystemTime>,
    },
}

impl Credential {
    /// `setting` names the secret in errors.
    pub(super) fn token(secret: Secret, setting: &str) -> anyhow::Result<Self> {
        let last = RefCell::new(as_pasted(&secret.reveal(setting)?)?);
        // A pipe can be read only once.
        let source = match secret.path().is_some_and(Path::is_file) {
            true => Source::File(secret),
            false => Source::Fixed,
        };
        Ok(Self { source, last })
    }

    pub(super) fn local(path: PathBuf, org: Org) -> anyhow::Result<Self> {
        let last = RefCell::new(mint(&path, &org)?);
        let renewal = RefCell::new(SystemTime::now() + LOCAL_TOKEN_LIFETIME / 2);
        let source = Source::SigningKey { path, org, renewal };
        Ok(Self { source, last })
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.source, Source::SigningKey { .. })
    }

    /// Whether a refused token may be followed by a better one.
    pub(super) fn is_renewable(&self) -> bool {
        !matches!(self.source, Source::Fixed)
    }

    pub(super) fn bearer(&self) -> String {
        match &self.source {
            Source::SigningKey { renewal, .. } if SystemTime::now() < *renewal.borrow() => {
                self.last.borrow().clone()
            }
            _ => self.renew(),
        }
    }

    /// Reads the source again now.
    pub(super) fn renew(&self) -> String {
        let renewed = match &self.source {
            Source::Fixed => None,
            Source::File(secret) => (secret.reveal("").and_then(|text| as_pasted(&text))).ok(),
            Source::SigningKey { path, org, renewal } => mint(path, org).ok().inspect(|_| {
                renewal.replace(SystemTime::now() + LOCAL_TOKEN_LIFETIME / 2);
            }),
        };
        if let Some(token) = renewed {
            self.last.replace(token);
        }
        self.last.borrow().clone()
    }
}

/// Takes a token perhaps after `Bearer`, perhaps wrapped over several lines.
fn as_pasted(text: &str) -> anyhow::Result<String> {
    let text = text.trim_start_matches('\u{feff}');
    let text = text.strip_prefix("Bearer ").unwrap_or(text);
    let token: String = text.split_whitespace().collect();
    ensure!(
        token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token holds characters that no token has; copy it again"
    );
    Ok(token)
}

fn mint(path: &Path, org: &Org) -> anyhow::Result<String> {
    // A new key would sign tokens that no running server accepts.
    ensure!(
        path.try_exists().unwrap_or(true),
        "--org needs the server's signing key, and there is none at {}. Give the server's \
         --data-dir, --signing-key or --config, or else use --token",
        path.display()
    );
    Ok(Keyring::open(path)?.mint(org, LOCAL_TOKEN_LIFETIME)?)
}
