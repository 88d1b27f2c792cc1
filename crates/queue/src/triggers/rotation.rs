//! Replacing a webhook's signing secret, with a time in which its receiver may know either.

use std::time::Duration;

use buslane_bus::Org;

use super::catalog::{Key, UNREADABLE};
use super::record::{Cipher, Config};
use super::settings::{TargetKind, TriggerName};
use super::{Triggers, webhook};
use crate::error::{Error, Result, check_duration};

const MAX_OVERLAP: Duration = Duration::from_secs(30 * 24 * 60 * 60);

impl Config {
    /// A secret that an earlier rotation kept is dropped.
    pub(super) fn rotate(
        &mut self,
        org: &Org,
        cipher: &Cipher,
        secret: &str,
        overlap_until: Option<u64>,
    ) -> Result<()> {
        if self.kind != TargetKind::Webhook {
            return Err(Error::invalid("only a webhook has a secret to rotate"));
        }
        let mut secrets = (cipher.open(org, self)).ok_or_else(|| Error::invalid(UNREADABLE))?;
        let replaced = secrets.signing_secret.replace(secret.to_owned());
        secrets.previous_secret = overlap_until.and(replaced);
        self.sealed = cipher.seal(org, self.id, &secrets)?;
        self.overlap_until = overlap_until;
        Ok(())
    }
}

impl Triggers {
    /// Gives a webhook a new signing secret, and returns it. For `overlap`, which is up to 30 days,
    /// calls also carry a signature made with the secret that this replaces.
    pub async fn rotate_secret(
        &self,
        org: &Org,
        name: &TriggerName,
        overlap: Duration,
    ) -> Result<String> {
        let overlap_ms = check_duration("overlapMs", overlap, Duration::ZERO..=MAX_OVERLAP)?;
        let (triggers, key) = (self.clone(), Key::new(org, name));
        let work = async move {
            let limiter = triggers.0.limiter.of(&key.org);
            let _lock = limiter.edit_lock.lock().await;
            let (secret, mut outcome) = (webhook::new_secret()?, Ok(()));
            let until = (overlap_ms > 0).then(|| triggers.queue().now() + overlap_ms);
            let editing = triggers.edit(&key, |record| {
                outcome = (record.config).rotate(&key.org, &triggers.0.cipher, &secret, until);
            });
            if !editing.await? {
                return Err(Error::TriggerNotFound);
            }
            outcome?;
            triggers.announce_change(&key).await;
            Ok(secret)
        };
        self.queue().detached(work).await
    }
}
