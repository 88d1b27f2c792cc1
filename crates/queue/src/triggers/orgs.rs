//! An org's triggers as the operator sees, suspends and imports them.

use std::sync::Arc;

use buslane_bus::Org;

use super::catalog::{ALL_TRIGGERS, Key};
use super::record::Record;
use super::{Cipher, TriggerState, Triggers};
use crate::error::Result;
use crate::{OrgSummary, Queue};

impl Triggers {
    pub(super) fn follow_orgs(&self) {
        let shared = Arc::downgrade(&self.0);
        self.queue().0.orgs.listen(move |org, _| {
            if let Some(shared) = shared.upgrade() {
                shared.supervisor.notify_runners_of(org);
            }
        });
    }

    /// Makes the triggers that were imported into `org` known to all instances. Their secrets are
    /// bound to the org that they were exported `from`, and to that deployment's `secret` if it
    /// had another, and are encrypted anew.
    ///
    /// Returns how many have secrets that this deployment's key cannot read.
    #[doc(hidden)]
    pub async fn adopt(&self, org: &Org, from: &Org, secret: Option<&[u8; 32]>) -> Result<usize> {
        let foreign = secret.map(Cipher::new);
        let (cipher, mut unreadable) = (&self.0.cipher, 0);
        for name in self.names(org).await? {
            let key = Key::new(org, &name);
            let Some(config) = self.load(&key).await?.map(|entry| entry.value.config) else {
                continue;
            };
            match foreign.as_ref().unwrap_or(cipher).open(from, &config) {
                None => unreadable += 1,
                Some(_) if org == from && foreign.is_none() => {}
                Some(secrets) => {
                    let sealed = cipher.seal(org, config.id, &secrets)?;
                    let replace = |record: &mut Record| record.config.sealed.clone_from(&sealed);
                    self.edit(&key, replace).await?;
                }
            }
            self.register(&key, config.id, None).await?;
            self.announce_change(&key).await;
        }
        Ok(unreadable)
    }
}

impl Queue {
    pub(crate) async fn summarize_triggers(
        &self,
        org: &Org,
        summary: &mut OrgSummary,
    ) -> Result<()> {
        let count = |name: &str, record: Record| {
            summary.triggers += 1;
            let has_failed = matches!(
                record.status.state,
                TriggerState::Failing | TriggerState::Blocked
            );
            if has_failed && !record.config.paused && !record.deleted {
                summary.add_failing("trigger", name);
            }
        };
        self.visit_state(org, ALL_TRIGGERS, count).await
    }
}
