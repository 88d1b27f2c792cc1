//! `buslane dlq`. A dead letter waits until the `default` group of its dead-letter topic settles it.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::Api;
use super::failure::{Refusal, UsageError, if_found};
use super::message::{self, Message, Raw};
use super::{Session, group};
use crate::output::{self, Format, count};
use crate::table::{self, Column, View, duration, plain, timestamp};

const GROUP: &str = "default";
const MAX_REDRIVEN_AT_ONCE: u64 = 100_000;
const NONE_WAITING: &str = "No dead letters are waiting.";

const OVERVIEW: View = View {
    key: "topics",
    columns: &[
        Column("dead-letter-topic", "/name", plain),
        Column("waiting", "/waiting", plain),
        Column("oldest", "/oldestAgeMs", duration),
    ],
    details: &[],
    when_empty: NONE_WAITING,
};

const REASONS: View = View {
    key: "reasons",
    columns: &[
        Column("count", "/count", plain),
        Column("topic", "/topic", plain),
        Column("group", "/consumerGroup", plain),
        Column("reason", "/reason", plain),
    ],
    details: &[],
    when_empty: NONE_WAITING,
};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show a topic's dead letters and why they failed; with no topic, where any wait (the default)
    #[command(alias = "ls")]
    List {
        /// A topic, or its dead-letter topic
        topic: Option<String>,
        /// The most to show, oldest first
        #[arg(short = 'n', long, default_value = "100")]
        count: NonZeroUsize,
        /// Show the last error of each in place of its payload
        #[arg(long)]
        errors: bool,
    },
    /// Send dead letters back, each to the group that gave it up
    Redrive {
        /// A topic, or its dead-letter topic
        topic: String,
        /// The most to send, oldest first [default: all that wait now]
        #[arg(short = 'n', long)]
        count: Option<u64>,
        #[command(flatten)]
        choice: Choice,
    },
    /// Give up on the dead letters that wait
    Discard {
        /// A topic, or its dead-letter topic
        topic: String,
        #[command(flatten)]
        choice: Choice,
    },
    /// Count the dead letters that wait, by reason
    Reasons {
        /// A topic, or its dead-letter topic
        topic: String,
    },
}

#[derive(clap::Args)]
struct Choice {
    /// Only the dead letter with this id; repeatable
    #[arg(long)]
    id: Vec<String>,
    /// Only the dead letters with exactly this reason
    #[arg(long, conflicts_with = "id")]
    reason: Option<String>,
}

impl Choice {
    fn is_all(&self) -> bool {
        self.id.is_empty() && self.reason.is_none()
    }

    fn body(&self, topic: &str) -> Value {
        let mut body = json!({"topic": topic});
        match &self.reason {
            Some(reason) => body["reason"] = json!(reason),
            None if !self.id.is_empty() => body["messageIds"] = json!(self.id),
            None => {}
        }
        body
    }
}

/// The dead letters of one dead-letter topic.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct DeadLetters {
    name: String,
    waiting: u64,
    oldest_age_ms: u64,
}

impl DeadLetters {
    fn of(topic: &Value) -> Self {
        let group = group::of_topic(topic)
            .iter()
            .find(|group| group["name"] == GROUP);
        let group = group.unwrap_or(&Value::Null);
        let number = |field| group[field].as_u64().unwrap_or_default();
        Self {
            name: plain(&topic["name"]),
            waiting: number("backlog") + number("inFlight"),
            oldest_age_ms: number("oldestAgeMs"),
        }
    }

    /// The dead letters of `name`, which is a dead-letter topic or the topic that feeds one.
    async fn find(api: &Api, name: &str) -> anyhow::Result<Self> {
        let topic: Value = api.get(&["queue", "topic", name]).await?;
        let own = Self::of(&topic);
        let is_dead_letter = |raw: &Raw| {
            message::parse(raw).is_ok_and(|message: Message| message.dead_letter.is_some())
        };
        if name.ends_with(".dlq") {
            return Ok(own);
        }
        // Only a topic that takes dead letters can be searched for them.
        match own.read(api, 1).await {
            Ok(first) if first.iter().any(is_dead_letter) => return Ok(own),
            Err(error)
                if error
                    .downcast_ref::<Refusal>()
                    .is_none_or(|it| it.status != 400) =>
            {
                return Err(error);
            }
            _ => {}
        }
        let mut candidates = Vec::new();
        for target in targets(&topic) {
            let found = if_found(api.get(&["queue", "topic", &target]).await)?;
            candidates.extend(
                found
                    .as_ref()
                    .map(Self::of)
                    .filter(|letters| letters.waiting > 0),
            );
        }
        if candidates.len() > 1 {
            let names: Vec<_> = candidates.into_iter().map(|letters| letters.name).collect();
            let names = names.join(", ");
            return Err(UsageError(format!(
                "{name} has dead letters in several topics; name one of {names}"
            ))
            .into());
        }
        Ok(candidates.pop().unwrap_or_default())
    }

    async fn read(&self, api: &Api, most: usize) -> anyhow::Result<Vec<Raw>> {
        if self.waiting == 0 {
            return Ok(Vec::new());
        }
        message::search(api, &self.name, &[("state", "waiting".to_owned())], most).await
    }
}

fn targets(topic: &Value) -> BTreeSet<String> {
    let groups = group::of_topic(topic).iter();
    groups
        .map(|group| plain(&group["deadLetterTopic"]))
        .collect()
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let Session { api, format } = session;
    match options.action {
        None | Some(Action::List { topic: None, .. }) => overview(session).await,
        Some(Action::List {
            topic: Some(topic),
            count,
            errors,
        }) => list(session, &topic, count.get(), errors).await,
        Some(Action::Redrive {
            topic,
            count,
            choice,
        }) => redrive(session, &topic, count, &choice).await,
        Some(Action::Discard { topic, choice }) => discard(session, &topic, &choice).await,
        Some(Action::Reasons { topic }) => {
            let letters = DeadLetters::find(api, &topic).await?;
            let mut summary = json!({"total": 0, "reasons": [], "partial": false});
            if letters.waiting > 0 {
                summary = api
                    .get(&["queue", "topic", &letters.name, "dead-letters"])
                    .await?;
            }
            if *format == Format::Json {
                return output::json(&summary);
            }
            if summary["partial"] == true {
                output::note(format_args!(
                    "These are not all of the {} that wait.",
                    summary["total"]
                ));
            }
            REASONS.list(*format, table::entries(&summary["reasons"]))
        }
    }
}

/// Discards only as many as were waiting at the start.
async fn discard(session: &Session, topic: &str, choice: &Choice) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Discarded {
        discarded: u64,
    }

    let (letters, mut discarded) = (DeadLetters::find(&session.api, topic).await?, 0);
    while discarded < letters.waiting {
        let body = choice.body(&letters.name);
        let round: Discarded = session.api.post(&["queue", "discard"], body).await?;
        discarded += round.discarded;
        if round.discarded == 0 || !choice.id.is_empty() {
            break;
        }
    }
    let sentence = format!("Discarded {}", count(discarded, "dead letter"));
    (session.format).answer(&json!({"discarded": discarded}), sentence)
}

async fn overview(session: &Session) -> anyhow::Result<()> {
    let topics = session.api.list(&["queue", "topic"], "topics").await?;
    let targets: BTreeSet<_> = topics.iter().flat_map(targets).collect();
    let is_shown = |letters: &DeadLetters| {
        letters.waiting > 0 && (targets.contains(&letters.name) || letters.name.ends_with(".dlq"))
    };
    let candidates = topics.iter().map(DeadLetters::of).filter(is_shown);
    OVERVIEW.list(
        session.format,
        &candidates.map(|letters| json!(letters)).collect::<Vec<_>>(),
    )
}

async fn list(session: &Session, topic: &str, most: usize, errors: bool) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Listing {
        messages: Vec<Raw>,
        total: u64,
    }

    let letters = DeadLetters::find(&session.api, topic).await?;
    let (messages, total) = (letters.read(&session.api, most).await?, letters.waiting);
    if session.format == Format::Json {
        return output::json(&Listing { messages, total });
    }
    if messages.is_empty() {
        output::note(NONE_WAITING);
        return Ok(());
    }
    let row = |raw: &Raw| {
        let message: Message = message::parse(raw)?;
        let fact = |field, write: fn(&Value) -> String| {
            let death = message.dead_letter.as_ref();
            death.map_or_else(|| "-".into(), |death| write(&death[field]))
        };
        Ok(vec![
            message.message_id.clone(),
            fact("at", timestamp),
            fact("consumerGroup", plain),
            fact("deliveryCount", plain),
            fact("reason", plain),
            match errors {
                true => fact("lastError", |error| {
                    error.as_str().unwrap_or("-").to_owned()
                }),
                false => output::on_one_line(message.payload.get()),
            },
        ])
    };
    let rows = messages
        .iter()
        .map(row)
        .collect::<anyhow::Result<Vec<_>>>()?;
    table::print(
        &[
            "id",
            "failed",
            "group",
            "deliveries",
            "reason",
            if errors { "last-error" } else { "payload" },
        ],
        rows.into_iter(),
    )?;
    let name = letters.name;
    output::note(format_args!(
        "{total} waiting. `buslane dlq redrive {name}` sends them back."
    ));
    Ok(())
}

/// Moves only as many as were waiting at the start, or a failing worker would keep it running.
async fn redrive(
    session: &Session,
    topic: &str,
    most: Option<u64>,
    choice: &Choice,
) -> anyhow::Result<()> {
    #[derive(Deserialize, Serialize)]
    struct Redriven {
        moved: u64,
        remaining: u64,
    }

    let letters = DeadLetters::find(&session.api, topic).await?;
    let wanted = letters.waiting.min(most.unwrap_or(u64::MAX));
    let (mut moved, mut remaining) = (0, letters.waiting);
    while moved < wanted {
        let mut body = choice.body(&letters.name);
        body["maxMessages"] = (wanted - moved).min(MAX_REDRIVEN_AT_ONCE).into();
        let round: Redriven = session.api.post(&["queue", "redrive"], body).await?;
        (moved, remaining) = (moved + round.moved, round.remaining);
        if round.moved == 0 || !choice.id.is_empty() {
            break;
        }
    }
    let sentence = format!("Redrove {}; {remaining} left", count(moved, "message"));
    session
        .format
        .answer(&Redriven { moved, remaining }, sentence)?;
    anyhow::ensure!(
        moved >= wanted || remaining == 0 || !choice.is_all(),
        "the rest cannot be moved: a worker holds them, their group is gone, or they are not dead letters"
    );
    Ok(())
}
