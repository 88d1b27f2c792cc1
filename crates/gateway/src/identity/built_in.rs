//! The built-in issuer's keys in a running server, which follow the key file.
//!
//! The last good keys stay in use while the file is missing or damaged.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use tokio::sync::Mutex;

use super::jwks::{KeySet, PublicKey};
use super::key_pair::UnverifiedId;
use super::{Grant, KeyChanges, Keyring};

/// How long a retired key stays in use.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two reads, however many unknown keys callers name.
const READ_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct BuiltIn {
    keys: RwLock<(Keyring, KeySet)>,
    /// When the last read began, and whether it failed. Held during every read.
    last_read: Mutex<(Instant, bool)>,
    changes: KeyChanges,
}

impl BuiltIn {
    pub(super) fn follow(keyring: &Keyring, changes: KeyChanges) -> Arc<Self> {
        let built_in = Arc::new(Self {
            keys: RwLock::new((keyring.clone(), keyring.public_keys())),
            last_read: Mutex::new((Instant::now(), false)),
            changes,
        });
        tokio::spawn(refresh_regularly(Arc::downgrade(&built_in)));
        built_in
    }

    pub(super) fn keyring(&self) -> Keyring {
        self.keys.read().0.clone()
    }

    /// A new key works with its first token.
    pub(super) async fn find(&self, key_id: &str) -> Option<Arc<PublicKey>> {
        let known = || self.keys.read().1.get(key_id).cloned();
        if known().is_none() {
            self.refresh().await;
        }
        known()
    }

    /// A new key works with its first key pair too.
    pub(super) async fn open_key_pair(&self, id: &UnverifiedId) -> Option<(Grant, String)> {
        let open = || self.keys.read().0.open_key_pair(id);
        match open() {
            None => Box::pin(self.refresh()).await,
            opened => return opened,
        }
        open()
    }

    /// Returns after a read that began no earlier than this call.
    async fn refresh(&self) {
        let asked = Instant::now();
        let mut last_read = self.last_read.lock().await;
        let (began, had_failed) = *last_read;
        if began >= asked {
            return;
        }
        tokio::time::sleep_until((began + READ_PAUSE).into()).await;
        let (began, keyring) = (Instant::now(), self.keyring());
        let Ok(read) = tokio::task::spawn_blocking(move || keyring.read_again()).await else {
            return;
        };
        *last_read = (began, read.is_err());
        match read {
            Ok(keyring) => self.replace(keyring),
            Err(error) if !had_failed => tracing::warn!(%error, "keeping the last signing keys"),
            Err(_) => {}
        }
    }

    /// Replacing the set makes every cached token of this issuer be checked again.
    fn replace(&self, keyring: Keyring) {
        let (public, mut keys) = (keyring.public_keys(), self.keys.write());
        if keys.1 != public {
            tracing::info!(keys = public.len(), "the signing keys have changed");
            *keys = (keyring, public);
            self.changes.send_replace(());
        }
    }
}

async fn refresh_regularly(built_in: Weak<BuiltIn>) {
    loop {
        tokio::time::sleep(REFRESH_INTERVAL).await;
        match built_in.upgrade() {
            Some(built_in) => built_in.refresh().await,
            None => return,
        }
    }
}
