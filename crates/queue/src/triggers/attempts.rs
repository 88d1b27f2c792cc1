//! A trigger's latest calls and the counts of all, where every instance can read them.
//!
//! A dispatcher gathers its calls in memory, and adds them to the key `attempts.<trigger's id>` at
//! most once a second. So the writes do not follow the rate of calls, and a crash loses the last.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Org;
use buslane_bus::coordination::ABSENT;
use buslane_bus::wire::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;
use utoipa::ToSchema;

use super::Triggers;
use super::catalog::Key;
use super::outcome::Outcome;
use super::settings::TriggerName;
use crate::error::{Error, Result};
use crate::names::Id;

const MAX_ATTEMPTS: usize = 50;
const MAX_ERROR_CHARACTERS: usize = 200;
/// The least time between two writes of one dispatcher.
const WRITE_PAUSE: Duration = Duration::from_secs(1);
/// How often a write is tried once its dispatcher has gone.
const TRIES_WITHOUT_DISPATCHER: u32 = 3;

/// One call of a trigger's target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueAttempt)]
#[non_exhaustive]
pub struct Attempt {
    /// When it began.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The message that it was for.
    pub message_id: String,
    /// The HTTP status, if the target answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Why it failed, unless the status says so. It never quotes an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// How long it took.
    pub duration_ms: u64,
}

/// Some calls: how they ended, and the latest of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Calls {
    pub(super) successes: u64,
    pub(super) failures: u64,
    /// Newest first.
    attempts: Vec<Attempt>,
}

impl Calls {
    /// Fills in the attempt's error.
    pub(super) fn note(&mut self, mut attempt: Attempt, outcome: &Outcome) {
        let error = match outcome {
            Outcome::Started => None,
            Outcome::Retry { error, .. } | Outcome::Refused { error, .. } => Some(error),
            Outcome::Blocked(error) => Some(error),
        };
        self.successes += u64::from(error.is_none());
        self.failures += u64::from(error.is_some());
        let error = error.filter(|_| attempt.status.is_none_or(|status| status < 300));
        attempt.error = error.map(|text| text.chars().take(MAX_ERROR_CHARACTERS).collect());
        let place = (self.attempts).partition_point(|newer| newer.at > attempt.at);
        self.attempts.insert(place, attempt);
        self.attempts.truncate(MAX_ATTEMPTS);
    }

    fn add(&mut self, more: &Self) {
        self.successes += more.successes;
        self.failures += more.failures;
        self.attempts.splice(..0, more.attempts.iter().cloned());
        self.attempts.sort_by_key(|attempt| Reverse(attempt.at));
        self.attempts.truncate(MAX_ATTEMPTS);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    calls: Calls,
    /// Names the last addition, so that one whose receipt was lost is not made twice.
    addition: u64,
}

fn state_key(trigger: Id) -> String {
    format!("attempts.{trigger}")
}

impl Triggers {
    /// A trigger's latest calls, newest first: up to 50, and up to a second behind.
    pub async fn attempts(&self, org: &Org, name: &TriggerName) -> Result<Vec<Attempt>> {
        let entry = self.load(&Key::new(org, name)).await?;
        let id = entry.ok_or(Error::TriggerNotFound)?.value.config.id;
        Ok(self.read_calls(org, id).await?.attempts)
    }

    pub(super) async fn read_calls(&self, org: &Org, id: Id) -> Result<Calls> {
        let state = self.queue().state(org)?;
        let entry = state.newest::<Stored>(&state_key(id)).await?;
        Ok(entry.map(|entry| entry.value.calls).unwrap_or_default())
    }

    pub(super) async fn remove_calls(&self, org: &Org, id: Id) -> Result<()> {
        let state = self.queue().state(org)?;
        Ok(state.remove_all(&state_key(id), None).await?)
    }

    async fn add_calls(&self, key: &Key, id: Id, calls: &Calls, addition: u64) -> Result<()> {
        let exists = || async {
            let entry = self.load(key).await?;
            Ok::<_, Error>(entry.is_some_and(|entry| entry.value.config.id == id))
        };
        let state = self.queue().state(&key.org)?;
        let (mut stored, revision) = match state.newest::<Stored>(&state_key(id)).await? {
            Some(entry) if entry.value.addition == addition => return Ok(()),
            Some(entry) => (entry.value, entry.revision),
            None if exists().await? => (Stored::default(), ABSENT),
            None => return Ok(()),
        };
        stored.calls.add(calls);
        stored.addition = addition;
        let written = state.put_if(&state_key(id), &stored, revision).await?;
        written.ok_or(Error::Contended)?;
        // A deletion that ran meanwhile has missed the new key.
        if revision == ABSENT && !exists().await? {
            self.remove_calls(&key.org, id).await?;
        }
        Ok(())
    }
}

/// Where a dispatcher notes its calls. They are stored until this is dropped, and then once more.
pub(super) struct CallLog {
    unsaved: Arc<Mutex<Calls>>,
    changed: watch::Sender<()>,
}

impl CallLog {
    pub(super) fn start(triggers: &Triggers, key: &Key, id: Id) -> Self {
        let (changed, changes) = watch::channel(());
        let unsaved = Arc::<Mutex<Calls>>::default();
        let saving = save(triggers.clone(), key.clone(), id, unsaved.clone(), changes);
        triggers.queue().0.tasks.spawn(saving);
        Self { unsaved, changed }
    }

    pub(super) fn note(&self, attempt: Attempt, outcome: &Outcome) {
        self.unsaved.lock().note(attempt, outcome);
        self.changed.send_replace(());
    }
}

async fn save(
    triggers: Triggers,
    key: Key,
    id: Id,
    unsaved: Arc<Mutex<Calls>>,
    mut changes: watch::Receiver<()>,
) {
    let shutdown = &triggers.queue().0.shutdown;
    while changes.changed().await.is_ok() {
        let (calls, addition) = (std::mem::take(&mut *unsaved.lock()), fastrand::u64(1..));
        let out_of_time = async {
            shutdown.cancelled().await;
            sleep(WRITE_PAUSE).await;
        };
        let adding = async {
            let mut tries_left = TRIES_WITHOUT_DISPATCHER;
            while let Err(error) = Box::pin(triggers.add_calls(&key, id, &calls, addition)).await {
                let (org, trigger) = (&key.org, &key.name);
                tracing::debug!(%org, %trigger, ?error, "cannot store a trigger's calls");
                tries_left -= u32::from(changes.has_changed().is_err());
                if tries_left == 0 {
                    break;
                }
                sleep(WRITE_PAUSE).await;
            }
        };
        tokio::select! {
            () = adding => {}
            () = out_of_time => return,
        }
        shutdown.run_until_cancelled(sleep(WRITE_PAUSE)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock;

    #[test]
    fn all_calls_are_counted_and_the_latest_kept_however_they_arrive() {
        let mut halves = [Calls::default(), Calls::default()];
        for time in (0..200).map(|step| step * 7 % 200) {
            let attempt = Attempt {
                at: clock::timestamp(time),
                message_id: time.to_string(),
                status: None,
                error: None,
                duration_ms: 0,
            };
            let outcome = match time % 4 {
                0 => Outcome::outage("é".repeat(1000)),
                _ => Outcome::Started,
            };
            halves[time as usize % 2].note(attempt, &outcome);
        }
        let [mut all, more] = halves;
        all.add(&more);
        assert_eq!((all.successes, all.failures), (150, 50));
        let times = all.attempts.iter().map(|attempt| clock::of(attempt.at));
        assert!(times.eq((150..200).rev()));
        assert_eq!(all.attempts[3].error, Some("é".repeat(200)));
    }
}
