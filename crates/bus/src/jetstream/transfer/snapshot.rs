//! The stream snapshot that nats-server restores from release 2.15 on. No I/O.
//!
//! It is compressed in S2 frames, of which Snappy's are a subset. Inside are `NATSARC1` and then
//! entries: the stream's state, each consumer, each message, and an empty one at the end.
//!
//! ```text
//! entry: name's length | time | sequence | headers' length | body's length | name | headers | body
//! ```
//!
//! The numbers are varints, and the time is a signed one.

use std::io::{self, Write as _};

use buslane_wire::jetstream::StoredMessage;
use serde_json::{Map, Value, json};
use snap::write::FrameEncoder;

use super::{ConsumerImage, StreamImage};

pub(super) struct Snapshot(FrameEncoder<Vec<u8>>);

impl Snapshot {
    /// One that lacks only the messages and its end.
    pub(super) fn begin(image: &StreamImage) -> io::Result<Self> {
        let mut snapshot = Self(FrameEncoder::new(Vec::new()));
        snapshot.0.write_all(b"NATSARC1")?;
        snapshot.add_json("state.json", &state(image))?;
        for consumer in &image.consumers {
            let name = format!("consumers/{}", consumer.config.name);
            snapshot.add_json(&name, &consumer_entry(image, consumer))?;
        }
        Ok(snapshot)
    }

    pub(super) fn add_message(&mut self, message: &StoredMessage) -> io::Result<()> {
        let place = (message.time.unix_nanoseconds(), message.seq);
        self.add(
            place,
            [message.subject.as_bytes(), &message.hdrs, &message.data],
        )
    }

    pub(super) fn end(&mut self) -> io::Result<()> {
        self.add((0, 0), [&[]; 3])
    }

    /// The bytes that have not been taken yet.
    pub(super) fn take(&mut self) -> io::Result<Vec<u8>> {
        self.0.flush()?;
        Ok(std::mem::take(self.0.get_mut()))
    }

    fn add_json(&mut self, name: &str, value: &Value) -> io::Result<()> {
        self.add((0, 0), [name.as_bytes(), &[], value.to_string().as_bytes()])
    }

    fn add(&mut self, (time, sequence): (i64, u64), parts: [&[u8]; 3]) -> io::Result<()> {
        let [name, headers, body] = parts.map(|part| part.len() as u64);
        let (zigzag, mut numbers) = (((time << 1) ^ (time >> 63)) as u64, Vec::with_capacity(32));
        for mut number in [name, zigzag, sequence, headers, body] {
            while number >= 0x80 {
                numbers.push(number as u8 | 0x80);
                number >>= 7;
            }
            numbers.push(number as u8);
        }
        self.0.write_all(&numbers)?;
        parts.iter().try_for_each(|part| self.0.write_all(part))
    }
}

pub(super) fn state(image: &StreamImage) -> Value {
    let state = &image.state;
    json!({
        "messages": state.messages,
        "bytes": state.bytes,
        "first_seq": state.first_seq,
        "last_seq": state.last_seq,
        "consumer_count": image.consumers.len(),
    })
}

/// nats-server keeps when a delivery was made, and how often it was repeated.
fn consumer_entry(image: &StreamImage, consumer: &ConsumerImage) -> Value {
    let (progress, config) = (
        consumer.progress_from(image.state.first_seq),
        &consumer.config,
    );
    let (mut pending, mut redelivered) = (Map::new(), Map::new());
    for one in &progress.unsettled {
        if let Some(deadline) = one.deadline.filter(|_| one.sequence > progress.ack_floor.1) {
            let step = (config.backoff.iter().take(one.deliveries as usize)).next_back();
            let wait = step.unwrap_or(&config.ack_wait).0;
            let delivered_at = deadline.unix_nanoseconds().saturating_sub(wait).max(1);
            let delivery = json!({"Sequence": one.first_delivery, "Timestamp": delivered_at});
            pending.insert(one.sequence.to_string(), delivery);
        }
        if one.deliveries > 1 {
            redelivered.insert(one.sequence.to_string(), (one.deliveries - 1).into());
        }
    }
    let pair =
        |(consumer, stream): (u64, u64)| json!({"consumer_seq": consumer, "stream_seq": stream});
    json!({
        "config": config,
        "state": {
            "delivered": pair(progress.delivered),
            "ack_floor": pair(progress.ack_floor),
            "pending": pending,
            "redelivered": redelivered,
        },
    })
}
