//! A push consumer's reader: whether there is one, its heartbeats and its flow control.

use buslane_wire::jetstream::ConsumerConfig;
use buslane_wire::{HeaderBlock, MessageRef};

use super::Heartbeat;
use crate::engine::context::{NEVER, Time, after};
use crate::engine::output::{Output, Readiness};

/// The bytes that may be unconfirmed. The window doubles with each confirmation.
const FIRST_WINDOW: usize = 2 << 20;
const LARGEST_WINDOW: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Push {
    /// Set while the deliver subject has a subscriber.
    reader: Option<Box<Reader>>,
}

struct Reader {
    next_heartbeat: Time,
    window: usize,
    unconfirmed: usize,
    /// The flow control request that is out: its reply subject, and the bytes that it covers.
    request: Option<(String, usize)>,
}

impl Push {
    pub(super) fn is_bound(&self) -> bool {
        self.reader.is_some()
    }

    pub(super) fn next_alarm(&self) -> Time {
        (self.reader.as_ref()).map_or(NEVER, |reader| reader.next_heartbeat)
    }

    /// Only a subscription to exactly the deliver subject counts, so that a wildcard that merely
    /// watches the traffic does not use up deliveries.
    pub(super) fn look_for_reader(
        &mut self,
        config: &ConsumerConfig,
        now: Time,
        output: &mut Output,
    ) -> Readiness {
        let group = Some(config.deliver_group.as_str()).filter(|group| !group.is_empty());
        let readiness = output.readiness(&config.deliver_subject, |subscriber| {
            *subscriber.pattern == *config.deliver_subject && subscriber.queue.as_deref() == group
        });
        if readiness == Readiness::Absent {
            self.reader = None;
        } else if self.reader.is_none() {
            self.reader = Some(Box::new(Reader {
                next_heartbeat: next_heartbeat(config, now),
                window: FIRST_WINDOW,
                unconfirmed: 0,
                request: None,
            }));
        }
        readiness
    }

    pub(super) fn is_stalled(&self) -> bool {
        (self.reader.as_ref()).is_some_and(|reader| reader.unconfirmed > reader.window)
    }

    pub(super) fn delivered(&mut self, size: usize, config: &ConsumerConfig, now: Time) {
        if let Some(reader) = &mut self.reader {
            reader.next_heartbeat = next_heartbeat(config, now);
            reader.unconfirmed += if config.flow_control { size } else { 0 };
        }
    }

    /// Asks the reader to confirm once half the window is out.
    pub(super) fn ask_if_due(
        &mut self,
        stream: &str,
        config: &ConsumerConfig,
        output: &mut Output,
    ) {
        let Some(reader) = &mut self.reader else {
            return;
        };
        if reader.request.is_none() && reader.unconfirmed > reader.window / 2 {
            let reply = format!("$JS.FC.{stream}.{}.{:x}", config.name, fastrand::u32(..));
            output.publish(&MessageRef {
                reply: Some(&reply),
                headers: HeaderBlock::from_raw(b"NATS/1.0 100 FlowControl Request\r\n\r\n"),
                ..MessageRef::new(&config.deliver_subject, &[])
            });
            reader.request = Some((reply, reader.unconfirmed));
        }
    }

    pub(super) fn confirm(&mut self, subject: &str) {
        if let Some(reader) = &mut self.reader
            && let Some((_, bytes)) = reader.request.take_if(|(reply, _)| reply == subject)
        {
            reader.unconfirmed -= bytes;
            reader.window = (2 * reader.window).min(LARGEST_WINDOW);
        }
    }

    pub(super) fn tick(
        &mut self,
        config: &ConsumerConfig,
        now: Time,
        heartbeat: Heartbeat,
        output: &mut Output,
    ) {
        if let Some(reader) = (self.reader.as_mut()).filter(|one| one.next_heartbeat <= now) {
            let request = reader.request.as_ref().map(|(reply, _)| reply.as_str());
            heartbeat.send(&config.deliver_subject, request, output);
            reader.next_heartbeat = next_heartbeat(config, now);
        }
    }
}

fn next_heartbeat(config: &ConsumerConfig, now: Time) -> Time {
    match config.idle_heartbeat.is_zero() {
        true => NEVER,
        false => after(now, config.idle_heartbeat),
    }
}
