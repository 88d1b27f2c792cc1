//! The resident memory of a stream, counted with the figures of [`crate::footprint`].
//!
//! Each byte is in one of two sums. What counts against the node's memory limit is what a memory
//! stream's publishes add, and `mem_storage` consumers. The rest is the stream's index. Deliveries
//! are index even on a memory stream: reading must not use up the limit that all streams share.

use std::collections::BTreeMap;

use buslane_wire::jetstream::{ConsumerConfig, StreamConfig};

use super::Stream;
use crate::engine::consumer::{Consumer, config};
use crate::engine::context::Context;
use crate::footprint;

/// The part of [`footprint::MEMORY_MESSAGE`] that a message's weight does not include.
pub(super) const MESSAGE_OVERHEAD: u64 = footprint::MEMORY_MESSAGE - MEMORY_FRAMING as u64;
/// What a memory stream's message weighs beyond its subject, headers and payload.
pub(super) const MEMORY_FRAMING: usize = 16;
/// One level of a subject tree.
const TOKEN_BYTES: usize = footprint::PATTERN_TOKEN as usize;
/// A metadata entry, beyond its texts.
const METADATA_ENTRY_BYTES: usize = 96;

fn text_bytes(name: &str, description: &str, metadata: &BTreeMap<String, String>) -> usize {
    let entry = |(name, value): (&String, &String)| METADATA_ENTRY_BYTES + name.len() + value.len();
    3 * name.len() + description.len() + metadata.iter().map(entry).sum::<usize>()
}

/// A pattern is kept in its config, and in a tree or a filter.
fn pattern_bytes(patterns: &[String]) -> usize {
    let bytes = |pattern: &String| 2 * pattern.len() + TOKEN_BYTES * pattern.split('.').count();
    patterns.iter().map(bytes).sum()
}

fn stream_bytes(config: &StreamConfig) -> u64 {
    let texts = text_bytes(&config.name, &config.description, &config.metadata);
    footprint::STREAM + (texts + pattern_bytes(&config.subjects)) as u64
}

pub(super) fn consumer_bytes(config: &ConsumerConfig) -> u64 {
    let texts = text_bytes(&config.name, &config.description, &config.metadata);
    let lists = pattern_bytes(config::patterns(config)) + size_of_val(&config.backoff[..]);
    footprint::CONSUMER + (texts + lists + 2 * config.deliver_subject.len()) as u64
}

impl Stream {
    /// Subjects, message ids and TTLs.
    #[inline]
    fn lookup_bytes(&self, key_bytes: u64) -> u64 {
        let ids = self.seen.as_ref().map_or(0, |seen| seen.len());
        // A run takes up to twice the memory of an id.
        let ids = ids + self.series.as_ref().map_or(0, |series| 2 * series.len());
        let lifetimes = self.lifetimes.as_ref().map_or(0, |all| all.len());
        key_bytes + footprint::MESSAGE_ID * ids as u64 + footprint::MESSAGE_TTL * lifetimes as u64
    }

    /// What the stream counts for against the node's memory limit.
    #[inline]
    pub(in crate::engine) fn memory_bytes(&self, context: &Context) -> u64 {
        if self.is_logged() {
            return self.consumers.memory_bytes;
        }
        let lane = context.store.lane(self.id);
        let messages = lane.weight() + MESSAGE_OVERHEAD * lane.len();
        messages + self.lookup_bytes(lane.key_bytes()) + self.consumers.memory_bytes
    }

    /// All other memory that stays resident for the stream.
    pub(in crate::engine) fn index_bytes(&self, context: &Context) -> u64 {
        let lane = context.store.lane(self.id);
        // A memory stream's runs are within its messages' overhead.
        let messages = match self.is_logged() {
            true => self.lookup_bytes(lane.key_bytes()) + lane.location_bytes(),
            false => 0,
        };
        let deliveries: u64 = self.consumers.iter().map(Consumer::delivery_bytes).sum();
        let own = stream_bytes(&self.config) + self.last_id.1.len() as u64;
        own + messages + self.consumers.index_bytes + deliveries
    }

    /// The work of describing the stream in a list, as bytes of a reply.
    pub(in crate::engine) fn listing_cost(&self) -> usize {
        let config = &self.config;
        let texts = text_bytes(&config.name, &config.description, &config.metadata);
        texts + config.subjects.iter().map(String::len).sum::<usize>() + 8 * self.consumers.len()
    }

    /// Brings the node's total up to date with this stream.
    #[inline]
    pub(super) fn count_memory(&mut self, context: &mut Context) {
        let memory = self.memory_bytes(context);
        context.memory_used += memory;
        context.memory_used -= std::mem::replace(&mut self.memory, memory);
    }
}
