//! The answer to a consume, byte for byte as serde would write it.
//!
//! Most of a small delivery is field names, its token and its times, none of which needs escaping.
//! Writing those directly takes a third of the time.

use buslane_queue::Delivery;
use serde::Serialize;

/// What a plain delivery takes beside its payload, with room to spare.
const FIELD_BYTES: usize = 448;

pub(super) fn to_json(deliveries: &[Delivery]) -> Vec<u8> {
    let size = |one: &Delivery| FIELD_BYTES + one.message.payload.as_bytes().len();
    let mut json = Json(Vec::with_capacity(
        16 + deliveries.iter().map(size).sum::<usize>(),
    ));
    let (mut lease, mut lease_text) = (None, String::new());
    json.raw(r#"{"messages":["#);
    for (index, delivery) in deliveries.iter().enumerate() {
        json.raw(if index == 0 { "" } else { "," });
        let message = &delivery.message;
        let is_record = message.timestamp.is_some()
            || message.partition_key_encoding.is_some()
            || !message.raw_headers.is_empty();
        let has_more = message.dead_letter.is_some() || message.deliver_at.is_some();
        if is_record || has_more || message.traceparent.is_some() {
            json.value(delivery);
            continue;
        }
        json.raw(r#"{"messageId":"#).value(&message.message_id);
        json.raw(r#","topic":""#).raw(message.topic.as_str());
        json.raw("\"").fields(&message.payload);
        json.raw(r#","headers":"#).value(&message.headers);
        if let Some(key) = &message.partition_key {
            json.raw(r#","partitionKey":"#).value(key);
        }
        json.raw(r#","offset":"#).value(&message.offset);
        json.raw(r#","publishedAt":""#);
        (message.published_at).with_text(|text| _ = json.raw(text));
        json.raw(r#"","deliveryToken":""#)
            .raw(&delivery.delivery_token);
        json.raw(r#"","deliveryCount":"#)
            .value(&delivery.delivery_count);
        if lease.replace(delivery.lease_expires_at) != lease {
            lease_text = delivery.lease_expires_at.to_string();
        }
        json.raw(r#","leaseExpiresAt":""#)
            .raw(&lease_text)
            .raw("\"}");
    }
    json.raw("]}");
    json.0
}

struct Json(Vec<u8>);

impl Json {
    #[inline]
    fn raw(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    fn value(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.0, value).expect("an answer has only string keys");
    }

    /// Adds the fields of an object that has some to the one that is open.
    fn fields(&mut self, object: &impl Serialize) {
        let start = self.0.len();
        self.value(object);
        self.0[start] = b',';
        self.0.pop();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use buslane_node::{Config, Node};
    use buslane_queue::{GroupName, NewMessage, Queue, TopicName};

    use super::*;

    #[tokio::test]
    async fn every_kind_of_delivery_is_written_as_serde_writes_it()
    -> Result<(), Box<dyn std::error::Error>> {
        let directory = tempfile::tempdir()?;
        let node = Node::start(Config::new(directory.path()))?;
        let queue = Queue::start(
            buslane_bus::dial(node.handle()).await?,
            &[1; 32],
            Default::default(),
        );
        let (org, topic, group) = (
            buslane_bus::org("acme")?,
            TopicName::new("a.b")?,
            GroupName::default(),
        );
        let payloads: [&[u8]; 4] = [br#"{"a": [1, "\""]}"#, b"say \"hi\"\n", b"\xff", b""];
        let mut messages = Vec::from(payloads.map(NewMessage::new));
        messages[1].partition_key = Some("\"\n€".into());
        messages[2].headers = [("a\\".into(), "\u{1}".into())].into();
        queue.publish_batch(&org, &topic, messages).await?;
        let mut all = queue
            .consume(&org, &topic, &group, 4, Duration::ZERO)
            .await?;
        let dead = queue
            .dead_letter(&org, &all[0].delivery_token, "why")
            .await?;
        all.extend(
            queue
                .consume(&org, &dead, &group, 1, Duration::ZERO)
                .await?,
        );
        all[1].lease_expires_at = Default::default();
        all[3].message.timestamp = Some(7);
        assert_eq!(all.len(), 5);
        for deliveries in [&all[..0], &all] {
            let expected = format!(r#"{{"messages":{}}}"#, serde_json::to_string(deliveries)?);
            assert_eq!(String::from_utf8(to_json(deliveries))?, expected);
        }
        Ok(())
    }
}
