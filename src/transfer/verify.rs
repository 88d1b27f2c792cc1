//! Comparing the copy of a stream with its original, message by message.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use buslane_bus::transfer::StreamImage;
use buslane_bus::wire::jetstream::{StoredMessage, StreamConfig};
use buslane_bus::wire::{HeaderBlock, Timestamp, parse_duration};
use buslane_bus::{Bus, Error};

/// The two servers' clocks and timers may differ by this much about what has expired.
const SKEW: Duration = Duration::from_secs(60);

/// Only a message that has expired may be in one and not in the other.
pub(super) async fn verify(source: &Bus, target: &Bus, image: &StreamImage) -> anyhow::Result<()> {
    let (config, end) = (&image.config, image.state.last_seq);
    let state = target.jetstream().stream_info(&image.stream()).await?.state;
    ensure!(
        state.last_seq >= end,
        "the copy ends at {}, and not at {end}",
        state.last_seq
    );
    let (mut originals, mut copies) = (Pages::new(source, image), Pages::new(target, image));
    let (mut original, mut copy) = (originals.next().await?, copies.next().await?);
    loop {
        match (&original, &copy) {
            (None, None) => return Ok(()),
            (Some(one), Some(other)) if one.seq == other.seq => {
                ensure!(
                    is_same(one, other),
                    "the copy of message {} differs",
                    one.seq
                );
                (original, copy) = (originals.next().await?, copies.next().await?);
            }
            (Some(one), other) if other.as_ref().is_none_or(|other| one.seq < other.seq) => {
                ensure!(
                    has_expired(config, one),
                    "the copy lacks message {}",
                    one.seq
                );
                original = originals.next().await?;
            }
            (_, other) => {
                let surplus = other.as_ref().filter(|other| !has_expired(config, other));
                ensure!(
                    surplus.is_none(),
                    "the copy has a message that the original lacks"
                );
                copy = copies.next().await?;
            }
        }
    }
}

struct Pages<'a> {
    bus: &'a Bus,
    image: &'a StreamImage,
    page: VecDeque<StoredMessage>,
    next: u64,
}

impl<'a> Pages<'a> {
    fn new(bus: &'a Bus, image: &'a StreamImage) -> Self {
        let (page, next) = (VecDeque::new(), image.state.first_seq.max(1));
        Self {
            bus,
            image,
            page,
            next,
        }
    }

    async fn next(&mut self) -> Result<Option<StoredMessage>, Error> {
        let (config, end) = (&self.image.config, self.image.state.last_seq);
        if self.page.is_empty() && self.next <= end {
            self.page = self
                .bus
                .jetstream()
                .read_page(config, self.next)
                .await?
                .into();
            self.next = self.page.back().map_or(end, |last| last.seq) + 1;
        }
        Ok(self.page.pop_front().filter(|message| message.seq <= end))
    }
}

/// The client of a cluster gives headers back trimmed, and in an order of its own.
fn is_same(one: &StoredMessage, other: &StoredMessage) -> bool {
    let headers = |message: &StoredMessage| {
        let trimmed = |text| String::from_utf8_lossy(text).trim().to_owned();
        let pairs = HeaderBlock::from_raw(&message.hdrs).iter();
        let mut pairs = Vec::from_iter(pairs.map(|(name, value)| (trimmed(name), trimmed(value))));
        pairs.sort();
        pairs
    };
    (&one.subject, &one.data) == (&other.subject, &other.data)
        && (one.hdrs == other.hdrs || headers(one) == headers(other))
}

fn has_expired(config: &StreamConfig, message: &StoredMessage) -> bool {
    let own = HeaderBlock::from_raw(&message.hdrs)
        .get("Nats-TTL")
        .filter(|_| config.allow_msg_ttl);
    let own = own.and_then(|text| {
        text.parse()
            .map(Duration::from_secs)
            .ok()
            .or(parse_duration(text))
    });
    let of_stream = (config.max_age.0 > 0).then(|| Duration::from_nanos(config.max_age.0 as u64));
    let now = Timestamp::from(SystemTime::now() + SKEW).unix_nanoseconds();
    let age =
        Duration::from_nanos(now.saturating_sub(message.time.unix_nanoseconds()).max(0) as u64);
    own.into_iter()
        .chain(of_stream)
        .any(|lifetime| age >= lifetime)
}
