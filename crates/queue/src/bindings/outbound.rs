//! The first half of a publish to a topic that sends out: the broker's confirmation.

use std::sync::Arc;

use super::connector::{ID_HEADER, Outbound};
use super::loop_detection;
use crate::error::{Error, Result};
use crate::names::Id;
use crate::publish::Draft;
use crate::schedules::{NAME_HEADER, TICK_HEADER};
use crate::topics::Topic;
use crate::{Direction, Published, Queue, clock};

const RESERVED_PREFIX: &str = "buslane-";

impl Queue {
    /// Sends the drafts that have not been sent, and leaves those that the topic is to store.
    pub(crate) async fn send_out(
        &self,
        topic: &Arc<Topic>,
        drafts: &mut Vec<(usize, Draft)>,
        outcomes: &mut [Result<Published>],
    ) -> Result<()> {
        let bound = topic.record.binding.as_ref();
        let Some(bound) = bound.filter(|bound| bound.binding.direction.sends()) else {
            return Ok(());
        };
        // A call that is tried again has sent all of its drafts, or none.
        if (drafts.iter()).any(|(_, draft)| draft.envelope.original.is_some()) {
            return Ok(());
        }
        let link = self.link(topic, bound)?;
        let is_stored = bound.binding.direction == Direction::Both;

        // What a full topic would refuse must not reach the broker either.
        let mut fitting = Vec::new();
        if is_stored && topic.record.max_bytes > 0 {
            fitting.extend(drafts.iter().map(|(_, draft)| draft.outgoing(topic)));
            self.refuse_overflow(topic, &mut fitting).await?;
        }
        let mut fitting = fitting.into_iter();

        let (incarnation, nonce) = (topic.record.incarnation, Id::random()?.0);
        let limit = link.backend.connector.max_message_bytes();
        let mut messages = Vec::with_capacity(drafts.len());
        drafts.retain(|(index, draft)| {
            let nonce = nonce.wrapping_add(*index as u64);
            let id = match is_stored {
                true => loop_detection::marked_id(incarnation, nonce, &draft.payload),
                false => loop_detection::plain_id(incarnation, nonce),
            };
            let fits = fitting.next().transpose();
            match outbound(draft, id, limit).and_then(|message| fits.map(|_| message)) {
                Ok(message) => {
                    messages.push(message);
                    true
                }
                Err(error) => {
                    outcomes[*index] = Err(error);
                    false
                }
            }
        });
        if messages.is_empty() {
            return Ok(());
        }

        let confirmations = link.send(&messages).await?;
        let now = clock::timestamp(self.now());
        let sent = std::mem::take(drafts).into_iter().zip(messages);
        for (((index, mut draft), message), confirmation) in sent.zip(confirmations) {
            match confirmation {
                Err(error) => outcomes[index] = Err(error),
                Ok(()) if is_stored => {
                    draft.envelope.original = Some((message.id, now));
                    draft.headers = draft.envelope.headers(None)?;
                    drafts.push((index, draft));
                }
                Ok(()) => {
                    outcomes[index] = Ok(Published {
                        offset: None,
                        message_id: message.id,
                        duplicate: false,
                    });
                }
            }
        }
        Ok(())
    }
}

fn outbound(draft: &Draft, id: String, limit: usize) -> Result<Outbound> {
    let refuse = |what| Error::invalid(format!("a topic that sends to a backend takes no {what}"));
    if draft.envelope.due.is_some() {
        return Err(refuse("delayMs or deliverAt"));
    }
    if draft.dedup_id.is_some() {
        return Err(refuse("dedupId"));
    }
    let mut headers = draft.envelope.headers.clone();
    let is_reserved = |name: &String| {
        let start = name.get(..RESERVED_PREFIX.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(RESERVED_PREFIX))
            && ![NAME_HEADER, TICK_HEADER].contains(&name.as_str())
    };
    if headers.keys().any(is_reserved) {
        return Err(refuse("header whose name begins with buslane-"));
    }
    headers.insert(ID_HEADER.to_owned(), id.clone());
    let message = Outbound {
        id,
        body: draft.payload.clone(),
        headers,
        key: draft.envelope.key.clone(),
    };
    if message.size() > limit {
        return Err(Error::TooLargeForBackend(limit));
    }
    Ok(message)
}
