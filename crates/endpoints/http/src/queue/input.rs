//! Pieces of requests that several routes share.

use std::fmt;
use std::time::Duration;

use buslane_queue::{GroupName, MAX_BATCH, NewMessage, TopicName};
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::http::{Problem, Tenant, headers};

/// The entries of a batch, still unparsed, so that a bad one fails alone.
pub(super) struct Entries(pub(super) Vec<Box<RawValue>>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a list of 1 to {MAX_BATCH} entries")
    }

    fn visit_seq<List: SeqAccess<'de>>(mut self, mut list: List) -> Result<Self, List::Error> {
        while self.0.len() <= MAX_BATCH
            && let Some(entry) = list.next_element()?
        {
            self.0.push(entry);
        }
        if !(1..=MAX_BATCH).contains(&self.0.len()) {
            return Err(List::Error::custom(format!(
                "a batch has 1 to {MAX_BATCH} entries"
            )));
        }
        Ok(self)
    }
}

/// What became of one entry of a batch.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = QueueOutcome)]
pub(super) enum Outcome<T> {
    Done(T),
    Refused { error: EntryError },
}

#[derive(Serialize, ToSchema)]
#[schema(as = QueueEntryError)]
pub(super) struct EntryError {
    status: u16,
    code: &'static str,
    detail: String,
}

/// Gives the entries that parsed to `run`, and puts its outcomes in their places.
pub(super) async fn each_alone<Entry, T, Run>(
    entries: impl Iterator<Item = Result<Entry, Problem>>,
    run: impl FnOnce(Vec<Entry>) -> Run,
) -> Result<Vec<Outcome<T>>, Problem>
where
    Run: Future<Output = Result<Vec<Result<T, buslane_queue::Error>>, Problem>>,
{
    let mut valid = Vec::new();
    let refusals: Vec<_> = entries
        .map(|entry| entry.map(|entry| valid.push(entry)).err())
        .collect();
    let outcomes = if valid.is_empty() {
        Vec::new()
    } else {
        run(valid).await?
    };
    let mut outcomes = outcomes
        .into_iter()
        .map(|outcome| outcome.map_err(Problem::from));
    let merged = refusals
        .into_iter()
        .filter_map(|refusal| refusal.map(Err).or_else(|| outcomes.next()));
    let shown = merged.map(|outcome| match outcome {
        Ok(done) => Outcome::Done(done),
        Err(problem) => Outcome::Refused {
            error: EntryError {
                status: problem.status,
                code: problem.code,
                detail: problem.detail.into_owned(),
            },
        },
    });
    Ok(shown.collect())
}

/// A message with this JSON as its body, byte for byte.
pub(super) fn message(
    payload: Box<RawValue>,
    sent: Option<headers::Sent>,
) -> Result<NewMessage, Problem> {
    let mut message = NewMessage::new(String::from(Box::<str>::from(payload)));
    message.headers = sent.unwrap_or_default();
    for (name, value) in &message.headers {
        headers::check(name, value)?;
        if name
            .get(..5)
            .is_some_and(|start| start.eq_ignore_ascii_case("nats-"))
        {
            return Err(Problem::field(
                "headers",
                format!("the name is reserved: {name:?}"),
            ));
        }
    }
    Ok(message)
}

pub(super) fn milliseconds(count: Option<u64>) -> Duration {
    Duration::from_millis(count.unwrap_or(0))
}

/// A topic that the caller reaches.
pub(super) fn topic_name<N>(tenant: &Tenant<N>, topic: &str) -> Result<TopicName, Problem> {
    tenant.reach(topic)?;
    Ok(TopicName::new(topic)?)
}

pub(super) fn names<N>(
    tenant: &Tenant<N>,
    (topic, group): (String, String),
) -> Result<(TopicName, GroupName), Problem> {
    Ok((topic_name(tenant, &topic)?, GroupName::new(&group)?))
}
