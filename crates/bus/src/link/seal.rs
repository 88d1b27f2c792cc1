//! Reply subjects in a form that a tenant can send back, but neither read nor make.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};

use crate::names::links::unsealed;
use crate::{Org, Subject};

const LIFETIME_SECONDS: u64 = 3600;
/// Shorter subjects are padded to this, or their length would show how many requests there were.
const SHORTEST: usize = 160;
/// Anything longer would not fit a client's control line once it is sealed.
const LONGEST: usize = 1024;
const EXPIRY_BYTES: usize = 5;

/// Seals subjects for an hour. Every instance that has the same secret opens them.
///
/// A seal is its expiry, which is also the nonce, and the ciphertext. AES-GCM-SIV allows a nonce to
/// repeat: that shows only that two subjects are equal.
pub struct Seal(LessSafeKey);

impl Seal {
    /// With a key derived from the key file's secret.
    pub fn new(secret: &[u8; 32]) -> Self {
        let key = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, secret),
            b"buslane reply subjects 1",
        );
        let key = UnboundKey::new(&AES_256_GCM_SIV, key.as_ref()).expect("a key of 32 bytes");
        Self(LessSafeKey::new(key))
    }

    /// Adds one token to `out` that opens only for the same org and `purpose`, which has no dot.
    /// `None` means that the subject is too long.
    pub fn seal(
        &self,
        (org, purpose): (&Org, &str),
        subject: &str,
        now: SystemTime,
        out: &mut String,
    ) -> Option<()> {
        if subject.len() > LONGEST {
            return None;
        }
        let expiry = &(seconds(now) + LIFETIME_SECONDS).to_le_bytes()[..EXPIRY_BYTES];
        let mut sealed = Vec::with_capacity(SHORTEST + 32);
        sealed.extend_from_slice(subject.as_bytes());
        sealed.resize(sealed.len().max(SHORTEST), b' ');
        (self
            .0
            .seal_in_place_append_tag(nonce(expiry), context(org, purpose), &mut sealed))
        .ok()?;
        sealed.extend_from_slice(expiry);
        BASE64_URL_SAFE_NO_PAD.encode_string(sealed, out);
        Some(())
    }

    /// Where an answer to a sealed subject goes, unless the seal is forged or has expired.
    pub fn open(
        &self,
        (org, purpose): (&Org, &str),
        token: &str,
        now: SystemTime,
    ) -> Option<Subject> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let length = bytes.len().checked_sub(EXPIRY_BYTES)?;
        let (sealed, expiry) = bytes.split_at_mut(length);
        let expires_at = (expiry.iter().rev()).fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        if seconds(now) >= expires_at {
            return None;
        }
        let subject = self
            .0
            .open_in_place(nonce(expiry), context(org, purpose), sealed)
            .ok()?;
        Some(unsealed(
            str::from_utf8(subject)
                .ok()?
                .trim_end_matches(' ')
                .to_owned(),
        ))
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

fn nonce(expiry: &[u8]) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[..EXPIRY_BYTES].copy_from_slice(expiry);
    Nonce::assume_unique_for_key(nonce)
}

fn context(org: &Org, purpose: &str) -> Aad<String> {
    Aad::from([org.as_str(), purpose].join("."))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::org;

    #[test]
    fn a_seal_opens_for_one_org_and_purpose_for_an_hour_and_marks_the_answer() {
        let (seal, now) = (
            Seal::new(&[7; 32]),
            UNIX_EPOCH + Duration::from_secs(1 << 33),
        );
        let (acme, globex) = (org("acme").unwrap(), org("globex").unwrap());
        let sealed = |subject| {
            let mut token = String::new();
            seal.seal((&acme, "reply"), subject, now, &mut token)
                .map(|()| token)
        };
        let token = sealed("_link.id.3.bus._INBOX.bus.1").unwrap();
        let after = |seconds| now + Duration::from_secs(seconds);
        let opened = seal.open((&acme, "reply"), &token, after(3599));
        assert_eq!(opened.unwrap().as_str(), "_link.id.3.peer._INBOX.bus.1");
        assert_eq!(seal.open((&acme, "reply"), &token, after(3600)), None);
        assert_eq!(seal.open((&globex, "reply"), &token, now), None);
        assert_eq!(seal.open((&acme, "flow"), &token, now), None);
        assert_eq!(
            Seal::new(&[8; 32]).open((&acme, "reply"), &token, now),
            None
        );
        for index in 0..token.len() {
            let mut forged = token.clone().into_bytes();
            forged[index] = if forged[index] == b'A' { b'Q' } else { b'A' };
            assert_eq!(
                seal.open((&acme, "reply"), str::from_utf8(&forged).unwrap(), now),
                None
            );
        }
        assert_eq!(sealed("_INBOX.a.request.1").unwrap().len(), token.len());
        assert_eq!(sealed(&"a".repeat(LONGEST + 1)), None);
    }
}
