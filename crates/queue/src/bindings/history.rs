//! Keeps a receiver's [`History`] on the bus, for whichever instance receives next.
//!
//! It only informs, so a failure to read or write it never stops the receiving.

use serde::{Deserialize, Serialize};

use super::health::{Health, History};
use super::link::Link;
use crate::error::Result;
use crate::names::Id;
use crate::{Queue, TopicName};

#[derive(Serialize, Deserialize)]
struct Record {
    binding: Id,
    history: History,
}

pub(super) fn history_key(topic: &TopicName) -> String {
    format!("binding-history.{}", topic.as_token())
}

impl Link {
    /// Does nothing if `health` has a history already.
    pub(super) async fn load_history(&self, queue: &Queue, health: &mut Health) {
        let load = async {
            let (state, key) = (queue.state(&self.org)?, history_key(&self.topic));
            let record = state.newest::<Record>(&key).await?.map(|entry| entry.value);
            Result::Ok(record.filter(|record| record.binding == self.bound.id))
        };
        if health.history.is_none() {
            match load.await {
                Ok(record) => health.history = record.map(|record| record.history),
                Err(error) => tracing::debug!(?error, "cannot read a binding's history"),
            }
        }
    }

    pub(super) async fn save_history(&self, queue: &Queue, health: &Health) {
        let record = Record {
            binding: self.bound.id,
            history: health.history.clone().unwrap_or_default(),
        };
        let save = async {
            let (state, key) = (queue.state(&self.org)?, history_key(&self.topic));
            Result::Ok(state.put(&key, &record).await?)
        };
        if let Err(error) = save.await {
            tracing::debug!(?error, "cannot write a binding's history");
        }
    }
}
