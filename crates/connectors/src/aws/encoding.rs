//! Sending to SQS and SNS: messages in the form of `xml_safe`, up to ten in a request.

use std::collections::BTreeMap;

use buslane_queue::connector::{Failure, Inbound, Outbound};
use buslane_queue::xml_safe;
use futures_util::{StreamExt as _, stream};

use super::errors::Answers;
use crate::messages::requests;

pub(super) const MAX_ENTRIES: usize = 10;
pub(super) const REQUESTS_AT_ONCE: usize = 8;
pub(super) const FIFO_SUFFIX: &str = ".fifo";

pub(super) struct Encoded {
    pub(super) body: String,
    pub(super) attributes: BTreeMap<String, String>,
    /// On a FIFO queue or topic: the message's group, and its id for deduplication.
    pub(super) fifo: Option<(String, String)>,
}

fn encode(message: &Outbound, is_fifo: bool, limit: usize) -> Result<Encoded, Failure> {
    let (body, attributes) = xml_safe::encode(&message.body, &message.headers);
    let group = message.key.as_deref().unwrap_or("default");
    let is_group =
        (1..=128).contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_graphic());
    if is_fifo && !is_group {
        return Err(Failure::Unfit(
            "on a FIFO queue or topic, partitionKey is 1 to 128 visible ASCII characters",
        ));
    }
    let encoded = Encoded {
        body,
        attributes,
        fifo: is_fifo.then(|| (group.to_owned(), message.id.clone())),
    };
    match encoded.size() <= limit {
        true => Ok(encoded),
        false => Err(Failure::TooLarge(limit)),
    }
}

impl Encoded {
    fn size(&self) -> usize {
        let attribute =
            |(name, value): (&String, &String)| name.len() + "String".len() + value.len();
        self.body.len() + self.attributes.iter().map(attribute).sum::<usize>()
    }
}

pub(super) fn decode(body: String, attributes: BTreeMap<String, String>) -> Inbound {
    let (body, headers) = xml_safe::decode(body, attributes);
    let mut message = Inbound::default();
    (message.body, message.headers) = (body.into(), headers);
    message
}

/// A queue or topic that takes up to ten messages in a request.
pub(super) trait Destination: Sync {
    fn is_fifo(&self) -> bool;

    /// For one message, and for one request.
    fn max_bytes(&self) -> usize;

    /// Numbers the entries from 0.
    fn send_entries(
        &self,
        entries: &[Encoded],
    ) -> impl Future<Output = Result<Answers, Failure>> + Send;
}

async fn send_request(to: &impl Destination, entries: &[Encoded]) -> Vec<Result<(), Failure>> {
    match to.send_entries(entries).await {
        Ok(answers) => (0..entries.len())
            .map(|number| answers.outcome(number))
            .collect(),
        // One invalid entry can fail the whole request, and then none of it was taken.
        Err(Failure::Rejected(_)) if entries.len() > 1 => {
            let mut outcomes = Vec::with_capacity(entries.len());
            for entry in entries.chunks(1) {
                outcomes.push(
                    to.send_entries(entry)
                        .await
                        .and_then(|answers| answers.outcome(0)),
                );
            }
            outcomes
        }
        Err(failure) => vec![Err(failure); entries.len()],
    }
}

pub(super) async fn send_all(
    to: &impl Destination,
    messages: &[Outbound],
) -> Vec<Result<(), Failure>> {
    let (mut entries, mut outcomes) = (Vec::new(), Vec::new());
    for message in messages {
        let entry = encode(message, to.is_fifo(), to.max_bytes());
        outcomes.push(entry.map(|entry| entries.push(entry)));
    }
    let mut calls = Vec::new();
    for range in requests(
        entries.iter().map(Encoded::size),
        MAX_ENTRIES,
        to.max_bytes(),
    ) {
        calls.push(send_request(to, &entries[range]));
    }
    let at_once = if to.is_fifo() { 1 } else { REQUESTS_AT_ONCE };
    let sent: Vec<_> = stream::iter(calls).buffered(at_once).collect().await;
    let encodable = outcomes.iter_mut().filter(|outcome| outcome.is_ok());
    for (outcome, sent) in encodable.zip(sent.into_iter().flatten()) {
        *outcome = sent;
    }
    outcomes
}
