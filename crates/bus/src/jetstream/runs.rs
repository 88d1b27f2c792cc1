//! Storing many small messages on one subject.

use std::sync::Arc;

use buslane_wire::HeaderBlock;
use tokio::time::timeout;

use super::JetStream;
use crate::port::{TIMEOUT, no_answer, translate};
use crate::{Error, Outgoing, StreamName, Subject};

/// Messages on their way to one qualified subject, in one buffer.
#[derive(Debug)]
pub struct Run(buslane_node::Run);

impl Run {
    /// `bytes` is a guess at its size. With a `series`, each message's headers must hold an id of
    /// that name, a dot and its number. They may hold nothing else that steers the broker.
    pub fn new(subject: &Subject, series: Option<String>, bytes: usize) -> Self {
        let subject = subject.as_str().to_owned();
        Self(buslane_node::Run::new(subject, series, bytes))
    }

    /// Adds a message.
    #[inline]
    pub fn push(&mut self, number: u32, headers: HeaderBlock<'_>, payload: &[u8]) {
        self.0.push(number, headers, payload);
    }

    /// Leaves out the first `count` messages.
    pub fn skip(&mut self, count: usize) {
        self.0.skip(count);
    }

    /// How many messages it has.
    pub fn count(&self) -> usize {
        self.0.count()
    }

    /// The size of all headers and payloads.
    pub fn size(&self) -> usize {
        self.0.size()
    }
}

impl JetStream {
    /// Stores runs in order, and gives each one's sequences. Part of one that fails may be stored.
    pub async fn publish_runs(
        &self,
        stream: &StreamName,
        runs: Vec<Run>,
    ) -> Vec<Result<Vec<u64>, Error>> {
        let runs = Vec::from_iter(runs.into_iter().map(|run| Arc::new(run.0)));
        let stored = match self.bus.node() {
            None => vec![Vec::new(); runs.len()],
            Some(node) => match timeout(TIMEOUT, node.store_runs(&runs)).await {
                Ok(Ok(stored)) => stored,
                Ok(Err(error)) => return vec![Err(translate(error)); runs.len()],
                Err(_) => return vec![Err(no_answer()); runs.len()],
            },
        };
        // What the node has left goes the ordinary way, which retries, or else says why not.
        let mut rest = Vec::new();
        for (run, stored) in runs.iter().zip(&stored) {
            let left = run.messages().skip(stored.len());
            rest.extend(left.map(|message| Outgoing(message.to_message())));
        }
        if rest.is_empty() {
            return stored.into_iter().map(Ok).collect();
        }
        let mut receipts = Box::pin(self.publish_batch(stream, rest)).await.into_iter();
        let mut outcomes = Vec::new();
        for (run, stored) in runs.iter().zip(stored) {
            let later = Vec::from_iter(receipts.by_ref().take(run.count() - stored.len()));
            let later = later.into_iter().map(|receipt| receipt.map(|it| it.seq));
            outcomes.push(stored.into_iter().map(Ok).chain(later).collect());
        }
        outcomes
    }
}
