//! A platform service on the in-process handle: an event log that no tenant can reach.
//!
//! Run it with `cargo run --example rider`.

use std::time::Duration;

use buslane_bus::wire::jetstream::{AckPolicy, AckVerb, ConsumerConfig, StreamConfig};
use buslane_bus::{
    Bus, ConsumerName, Error, JetStream, Org, Outgoing, Owner, Pull, StreamName, dial, org, qualify,
};
use buslane_node::{Config, Node};

/// The platform's own events, kept on `event.>`.
struct Events {
    jetstream: JetStream,
    stream: StreamName,
    reader: ConsumerName,
}

impl Events {
    async fn open(bus: &Bus) -> Result<Self, Error> {
        let (jetstream, reader) = (bus.jetstream(), ConsumerName::new("reader")?);
        let stream = qualify(Owner::Platform, "EVENTS")?;
        let subjects = [qualify(Owner::Platform, "event.>")?];
        (jetstream.create_stream(&stream, &subjects, StreamConfig::default())).await?;
        let config = ConsumerConfig {
            ack_policy: AckPolicy::Explicit,
            ..Default::default()
        };
        (jetstream.create_consumer(&stream, &reader, &[], config)).await?;
        Ok(Self {
            jetstream,
            stream,
            reader,
        })
    }

    /// Returns once the event is on disk.
    async fn record(&self, kind: &str, about: &Org) -> Result<(), Error> {
        let subject = qualify(Owner::Platform, &format!("event.{kind}"))?;
        let event = Outgoing::new(subject, about.to_string());
        self.jetstream.publish(&self.stream, event).await.map(drop)
    }

    async fn unread(&self) -> Result<Vec<String>, Error> {
        let pull = Pull {
            batch: 100,
            max_bytes: 1 << 20,
            wait: Duration::ZERO,
        };
        let mut lines = Vec::new();
        for event in self
            .jetstream
            .pull(&self.stream, &self.reader, pull)
            .await?
        {
            let about = String::from_utf8_lossy(&event.payload);
            lines.push(format!("{} {about}", event.subject));
            self.jetstream.ack(&event.ack, AckVerb::Ack).await?;
        }
        Ok(lines)
    }
}

/// Records one event, lets a tenant try to add another, and reads back what is there.
pub(crate) async fn run() -> anyhow::Result<Vec<String>> {
    let directory = tempfile::tempdir()?;
    let node = Node::start(Config::new(directory.path()))?;
    let bus = dial(node.handle()).await?;
    let events = Events::open(&bus).await?;

    // In a server, the org comes from a verified token.
    let acme = org("acme")?;
    events.record("signup", &acme).await?;

    // The tenant may publish on the same subject, but that is mapped beneath its own root.
    let forged = Outgoing::new(qualify(&acme, "event.refund")?, "acme");
    bus.store(forged).await?;

    let lines = events.unread().await?;
    node.shutdown().await;
    Ok(lines)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    for line in run().await? {
        println!("{line}");
    }
    Ok(())
}
