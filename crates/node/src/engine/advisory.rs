//! Events under `$JS.EVENT.ADVISORY`. One that nobody would hear is never built.

use serde_json::Value;

use super::context::Context;

pub(super) struct Advisory {
    pub(super) subject: String,
    pub(super) body: String,
}

/// The end of an advisory's subject before the names, and the end of its `type`.
#[derive(Clone, Copy)]
pub(super) struct Event(&'static str, &'static str);

impl Event {
    pub(super) const STREAM_CREATED: Self = Self("STREAM.CREATED", "stream_action");
    pub(super) const STREAM_UPDATED: Self = Self("STREAM.UPDATED", "stream_action");
    pub(super) const STREAM_DELETED: Self = Self("STREAM.DELETED", "stream_action");
    pub(super) const CONSUMER_CREATED: Self = Self("CONSUMER.CREATED", "consumer_action");
    pub(super) const CONSUMER_DELETED: Self = Self("CONSUMER.DELETED", "consumer_action");
    pub(super) const CONSUMER_PAUSE: Self = Self("CONSUMER.PAUSE", "consumer_pause");
    pub(super) const MAX_DELIVERIES: Self = Self("CONSUMER.MAX_DELIVERIES", "max_deliver");
    pub(super) const TERMINATED: Self = Self("CONSUMER.MSG_TERMINATED", "terminated");
    pub(super) const NAKED: Self = Self("CONSUMER.MSG_NAKED", "nak");
}

impl Context {
    /// `details` gives the object that the common fields are added to.
    pub(super) fn advise(
        &mut self,
        Event(topic, kind): Event,
        stream: &str,
        consumer: Option<&str>,
        details: impl FnOnce() -> Value,
    ) {
        let mut subject = format!("$JS.EVENT.ADVISORY.{topic}.{stream}");
        subject.extend(consumer.into_iter().flat_map(|name| [".", name]));
        if !self.output.is_wanted(&subject) {
            return;
        }
        let mut body = details();
        body["type"] = format!("io.nats.jetstream.advisory.v1.{kind}").into();
        body["id"] = random_name(22).into();
        body["timestamp"] = self.stamp(self.now).to_string().into();
        body["stream"] = stream.into();
        if let Some(consumer) = consumer {
            body["consumer"] = consumer.into();
        }
        let body = body.to_string();
        self.advisories.push(Advisory { subject, body });
    }
}

/// Letters and digits that are unique, not secret.
pub(super) fn random_name(length: usize) -> String {
    (0..length).map(|_| fastrand::alphanumeric()).collect()
}
