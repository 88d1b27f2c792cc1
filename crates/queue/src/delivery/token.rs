//! Delivery tokens: all that is needed to settle a delivery, under a MAC.
//!
//! The org is in the MAC and not in the token, so another org's token is indistinguishable from a
//! forged one. Nothing is looked up before the MAC has been checked.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use buslane_bus::{AckAddress, Org};
use hmac::{Hmac, KeyInit as _, Mac as _};
use sha2::Sha256;

use super::handles::Handle;
use crate::error::{Error, Result};
use crate::names::Id;
use crate::order::KeyHash;
use crate::topics::TopicGroup;
use crate::{TopicName, clock};

const VERSION: u8 = 1;
/// Adds a delivery's own lease and its key. A token with neither is still of the first version.
const LONG_VERSION: u8 = 2;
/// Adds when the message was taken. Only a work queue's handle has it.
const HANDLE_VERSION: u8 = 3;
const NUMBERS: usize = 7;
const MAC_BYTES: usize = 16;
const MAX_TOKEN_LENGTH: usize = 512;

/// One delivery of one message to one incarnation of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub(crate) topic: TopicName,
    /// Belongs to one incarnation of the topic, so it stands for both.
    pub(crate) consumer: Id,
    pub(crate) sequence: u64,
    pub(crate) consumer_sequence: u64,
    /// As JetStream counts them.
    pub(crate) deliveries: u64,
    /// Earlier deliveries that were no worker's failure.
    pub(crate) credits: u64,
    pub(crate) stored_at: u64,
    pub(crate) expires_at: u64,
    /// The lease that was asked for, in place of the group's.
    pub(crate) lease_ms: Option<u64>,
    /// Set on an ordered message.
    pub(crate) key: Option<KeyHash>,
}

impl TopicGroup {
    /// JetStream takes a verb for a message under the number of any delivery since its first, such
    /// as the consumer's `latest`.
    pub(crate) fn address(&self, sequence: u64, latest: u64) -> AckAddress {
        AckAddress::new(&self.topic.stream, &self.consumer, 1, sequence, latest)
    }
}

impl Ticket {
    /// For what JetStream has delivered, with no credits yet.
    pub(super) fn new(
        group: &TopicGroup,
        delivery: &buslane_bus::Delivery,
        lease_ms: Option<u64>,
    ) -> Self {
        let taken_at = clock::of(delivery.taken_at.into());
        Self {
            topic: group.topic.name.clone(),
            consumer: group.settings.consumer,
            sequence: delivery.stream_sequence,
            consumer_sequence: delivery.consumer_sequence,
            deliveries: delivery.deliveries,
            credits: 0,
            stored_at: clock::of(delivery.time),
            expires_at: taken_at + lease_ms.unwrap_or(group.settings.lease_ms),
            lease_ms,
            key: None,
        }
    }

    pub(crate) fn address(&self, group: &TopicGroup) -> AckAddress {
        AckAddress::new(
            &group.topic.stream,
            &group.consumer,
            self.deliveries,
            self.sequence,
            self.consumer_sequence,
        )
    }

    /// The count that the worker sees.
    pub(crate) fn count(&self) -> u64 {
        self.deliveries.saturating_sub(self.credits).max(1)
    }
}

/// Keyed once and copied for each token, which takes a third of the time that `aws-lc` needs.
pub(crate) struct Signer(Hmac<Sha256>);

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

impl Signer {
    /// The secret has other uses, so tokens get a key of their own.
    pub(crate) fn new(secret: &[u8; 32]) -> Self {
        let derived = keyed(secret).chain_update(b"buslane queue delivery token");
        Self(keyed(&derived.finalize().into_bytes()))
    }

    pub(crate) fn sign(&self, org: &Org, ticket: &Ticket) -> String {
        self.write(org, ticket, None)
    }

    pub(super) fn sign_handle(&self, org: &Org, handle: &Handle) -> String {
        self.write(org, &handle.ticket, Some(handle.taken_at))
    }

    fn write(&self, org: &Org, ticket: &Ticket, taken_at: Option<u64>) -> String {
        let numbers: [u64; NUMBERS] = [
            ticket.consumer.0,
            ticket.sequence,
            ticket.consumer_sequence,
            ticket.deliveries,
            ticket.credits,
            ticket.stored_at,
            ticket.expires_at,
        ];
        let mut bytes = Vec::with_capacity(128);
        let more = [ticket.lease_ms, ticket.key.map(KeyHash::to_number)];
        let is_long = more != [None; 2] || taken_at.is_some();
        bytes.push(match taken_at {
            Some(_) => HANDLE_VERSION,
            None if is_long => LONG_VERSION,
            None => VERSION,
        });
        bytes.extend_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
        if is_long {
            bytes.extend_from_slice(
                more.map(|one| one.unwrap_or(0).to_le_bytes())
                    .as_flattened(),
            );
        }
        bytes.extend(taken_at.into_iter().flat_map(u64::to_le_bytes));
        bytes.extend_from_slice(ticket.topic.as_str().as_bytes());
        let mac = self.mac(org, &bytes).finalize().into_bytes();
        bytes.extend_from_slice(&mac[..MAC_BYTES]);
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    /// The ticket in one of `org`'s tokens, whether or not it has expired.
    pub(crate) fn verify(&self, org: &Org, token: &str) -> Result<Ticket> {
        let (ticket, _) = self.read(org, token).ok_or(Error::UnknownToken)?;
        Ok(ticket)
    }

    pub(super) fn verify_handle(&self, org: &Org, token: &str) -> Result<Handle> {
        match self.read(org, token) {
            Some((ticket, Some(taken_at))) => Ok(Handle { ticket, taken_at }),
            _ => Err(Error::UnknownToken),
        }
    }

    fn read(&self, org: &Org, token: &str) -> Option<(Ticket, Option<u64>)> {
        if token.len() > MAX_TOKEN_LENGTH {
            return None;
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (body, mac) = bytes.split_last_chunk::<MAC_BYTES>()?;
        self.mac(org, body).verify_truncated_left(mac).ok()?;
        let (&version, mut rest) = body.split_first()?;
        if !(VERSION..=HANDLE_VERSION).contains(&version) {
            return None;
        }
        let (is_long, mut taken_at) = (version >= LONG_VERSION, None);
        let mut number = || {
            let (bytes, after) = rest.split_first_chunk()?;
            rest = after;
            Some(u64::from_le_bytes(*bytes))
        };
        let ticket = Ticket {
            consumer: Id(number()?),
            sequence: number()?,
            consumer_sequence: number()?,
            deliveries: number()?,
            credits: number()?,
            stored_at: number()?,
            expires_at: number()?,
            lease_ms: is_long.then(&mut number).flatten().filter(|ms| *ms > 0),
            key: (is_long.then(&mut number).flatten()).and_then(KeyHash::from_number),
            topic: {
                if version == HANDLE_VERSION {
                    taken_at = Some(number()?);
                }
                TopicName::new(str::from_utf8(rest).ok()?).ok()?
            },
        };
        Some((ticket, taken_at))
    }

    fn mac(&self, org: &Org, body: &[u8]) -> Hmac<Sha256> {
        // An org holds no NUL, so the two parts cannot be split in another place.
        let mut mac = self.0.clone();
        for part in [org.as_str().as_bytes(), b"\0", body] {
            mac.update(part);
        }
        mac
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::hmac::{HMAC_SHA256, Key, sign};
    use buslane_bus::org;

    use super::*;

    #[test]
    fn a_token_opens_only_unedited_for_its_org_under_its_secret() {
        let (acme, other) = (org("acme").expect("valid"), org("acm").expect("valid"));
        let signer = Signer::new(&[1; 32]);
        let longest = format!("{}{}", "t".repeat(128), ".dlq".repeat(16));
        let ticket = Ticket {
            topic: TopicName::new(&longest).expect("valid"),
            consumer: Id(1),
            sequence: 2,
            consumer_sequence: 3,
            deliveries: 5,
            credits: 4,
            stored_at: 6,
            expires_at: u64::MAX,
            lease_ms: None,
            key: None,
        };
        let short = signer.sign(&acme, &ticket);
        assert_eq!(signer.verify(&acme, &short), Ok(ticket.clone()));
        let root = Key::new(HMAC_SHA256, &[1; 32]);
        let key = Key::new(
            HMAC_SHA256,
            sign(&root, b"buslane queue delivery token").as_ref(),
        );
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(&short).expect("base64");
        let (body, mac) = bytes.split_at(bytes.len() - MAC_BYTES);
        assert!(
            sign(&key, &[b"acme\0", body].concat())
                .as_ref()
                .starts_with(mac)
        );
        let ticket = Ticket {
            lease_ms: Some(100),
            key: KeyHash::from_number(9),
            ..ticket
        };
        let token = signer.sign(&acme, &ticket);
        assert_eq!(signer.verify(&acme, &token), Ok(ticket.clone()));
        assert!(signer.verify_handle(&acme, &token).is_err());
        let handle = Handle {
            ticket: ticket.clone(),
            taken_at: 8,
        };
        let read = signer.verify_handle(&acme, &signer.sign_handle(&acme, &handle));
        assert_eq!(read.map(|it| (it.ticket, it.taken_at)), Ok((ticket, 8)));
        assert_eq!(signer.verify(&other, &token), Err(Error::UnknownToken));
        assert!(Signer::new(&[2; 32]).verify(&acme, &token).is_err());
        for index in 0..token.len() {
            let mut edited = token.clone();
            edited.replace_range(
                index..=index,
                if &token[index..=index] == "A" {
                    "B"
                } else {
                    "A"
                },
            );
            assert_eq!(signer.verify(&acme, &edited), Err(Error::UnknownToken));
            assert_eq!(
                signer.verify(&acme, &token[..index]),
                Err(Error::UnknownToken)
            );
        }
    }
}
