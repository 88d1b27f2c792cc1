//! Dividing many long-lived objects among the instances, by rendezvous hashing.
//!
//! The instances send each other heartbeats, and each object goes to the one with the highest hash
//! of the two. A [`Lease`](super::Lease) for each would cost a write every few seconds however idle
//! the object is; this stores nothing. In return, instances may disagree for a moment.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::Hasher as _;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::{Bus, Error, Outgoing, Subject};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// An instance that is silent for this long loses its objects.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an instance waits for the others to answer its first heartbeat.
const JOIN_WAIT: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Heartbeat {
    Here(u64),
    Gone(u64),
}

/// This instance's view of which objects are its own.
pub struct Assignment {
    bus: Bus,
    subject: Subject,
    instance: u64,
    peers: Mutex<Peers>,
    changed: Notify,
}

/// The other instances.
#[derive(Default)]
struct Peers {
    heard_at: HashMap<u64, Instant>,
    /// Whether they have had time to answer this instance's first heartbeat.
    is_complete: bool,
}

impl Peers {
    fn are_outranked_by(&self, instance: u64, key: &[&str]) -> bool {
        let rank = |instance: u64| {
            let mut hasher = SipHasher13::new_with_keys(instance, 0);
            key.iter().for_each(|part| hasher.write(part.as_bytes()));
            (hasher.finish(), instance)
        };
        let own = rank(instance);
        self.is_complete && self.heard_at.keys().all(|peer| rank(*peer) < own)
    }

    /// Forgets the silent ones, and returns whether the assignment has changed.
    fn expire(&mut self, now: Instant) -> bool {
        let before = self.heard_at.len();
        self.heard_at.retain(|_, at| now < *at + PEER_TIMEOUT);
        !std::mem::replace(&mut self.is_complete, true) || self.heard_at.len() < before
    }
}

impl Assignment {
    /// Instances that name the same subject divide the work. Other messages on it are ignored.
    pub fn new(bus: Bus, subject: Subject) -> Self {
        Self {
            bus,
            subject,
            instance: fastrand::u64(..),
            peers: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// Whether the object with this key is this instance's. None is until it has joined.
    pub fn owns(&self, key: &[&str]) -> bool {
        self.peers.lock().are_outranked_by(self.instance, key)
    }

    /// Returns once [`Self::owns`] may answer otherwise than when this last returned.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Follows the other instances, and joins them once `has_work` ends.
    pub async fn run(&self, has_work: impl Future<Output = ()>) -> Infallible {
        let listen = async {
            loop {
                if let Err(error) = self.listen().await {
                    tracing::debug!(?error, "cannot follow the other instances");
                }
                sleep(HEARTBEAT_INTERVAL).await;
            }
        };
        let send = async {
            has_work.await;
            let mut pause = JOIN_WAIT;
            loop {
                self.send(Heartbeat::Here(self.instance)).await;
                sleep(std::mem::replace(&mut pause, HEARTBEAT_INTERVAL)).await;
                if self.peers.lock().expire(Instant::now()) {
                    self.changed.notify_one();
                }
            }
        };
        tokio::select! {
            biased;
            never = listen => never,
            never = send => never,
        }
    }

    /// Hands this instance's objects to the others at once. Call it after dropping [`Self::run`].
    pub async fn leave(&self) {
        let gone = self.send(Heartbeat::Gone(self.instance));
        drop(timeout(HEARTBEAT_INTERVAL, gone).await);
    }

    async fn listen(&self) -> Result<(), Error> {
        let filter = self.subject.clone().into();
        let mut heartbeats = self.bus.subscribe(&filter, None).await?;
        while let Some(message) = heartbeats.recv().await {
            match serde_json::from_slice(&message.payload) {
                Ok(Heartbeat::Here(peer)) if peer != self.instance => {
                    let last = self.peers.lock().heard_at.insert(peer, Instant::now());
                    if last.is_none() {
                        self.changed.notify_one();
                        self.send(Heartbeat::Here(self.instance)).await;
                    }
                }
                Ok(Heartbeat::Gone(peer)) => {
                    self.peers.lock().heard_at.remove(&peer);
                    self.changed.notify_one();
                }
                Ok(Heartbeat::Here(_)) | Err(_) => {}
            }
        }
        Ok(())
    }

    /// One that is lost is made up for by the next.
    async fn send(&self, heartbeat: Heartbeat) {
        if let Ok(json) = serde_json::to_vec(&heartbeat) {
            let message = Outgoing::new(self.subject.clone(), json);
            drop(self.bus.publish(message).await);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_one_owner_and_a_silent_instance_loses_its_keys() {
        let start = Instant::now();
        let mut views = [1, 2, 3].map(|own: u64| {
            let others = (1..=3).filter(|peer| *peer != own);
            let mut peers = Peers {
                heard_at: others.map(|peer| (peer, start)).collect(),
                is_complete: false,
            };
            assert!(!(0..100).any(|key| peers.are_outranked_by(own, &[&key.to_string()])));
            assert!(peers.expire(start) && !peers.expire(start));
            (own, peers)
        });
        for key in (0..100).map(|key| key.to_string()) {
            let owns = |(own, peers): &&(u64, Peers)| peers.are_outranked_by(*own, &[&key]);
            assert_eq!(views.iter().filter(owns).count(), 1);
        }
        let (own, peers) = &mut views[0];
        assert!(peers.expire(start + PEER_TIMEOUT));
        assert!((0..100).all(|key| peers.are_outranked_by(*own, &[&key.to_string()])));
    }
}
