//! Key pairs for clients that sign their requests as AWS's do. Nothing is stored: the access key
//! id holds all that a token would say, and the secret is a MAC of the id. No I/O and no clock.
//!
//! An id is `BL` and the base32 of these, and is no credential by itself:
//!
//! | Bytes | Field |
//! |---|---|
//! | 1, 5, 1 | The version, the expiry in seconds, and a bit for each scope |
//! | 4 | A hash of the signing key's id |
//! | 1 and 2, each before its text | The lengths of the org and of the prefix |
//! | 12 each | The ids of its parents, and its own |
//! | 8 | A MAC of all the rest |

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use data_encoding::BASE32_NOPAD;
use hmac::{Hmac, KeyInit as _, Mac as _};
use sha2::{Digest as _, Sha256};

use super::claims::LATEST_TIME;
use super::revocation::ID_BYTES;
use super::{Access, Grant, Scope, TokenId};

const ID_PREFIX: &str = "BL";
const VERSION: u8 = 1;
/// A scope's bit is its place here, so the order is part of the format.
const SCOPES: [Scope; 4] = [Scope::Publish, Scope::Consume, Scope::Admin, Scope::Read];
const ALL_SCOPES: u8 = 0x80;
const MAC_BYTES: usize = 8;
const SECRET_BYTES: usize = 25;
const MAX_ID_LENGTH: usize = 800;

/// A new key pair, and what it says.
#[non_exhaustive]
pub struct KeyPair {
    /// It names the org and the rights, and may be logged.
    pub access_key_id: String,
    /// What signs requests: 40 letters and digits.
    pub secret_access_key: String,
    /// What it can be revoked by.
    pub id: TokenId,
    /// In seconds since the Unix epoch.
    pub expires_at: u64,
    /// Its scopes and prefix.
    pub access: Access,
}

impl KeyPair {
    /// What its owner should know about it.
    pub fn warnings(&self) -> Vec<&'static str> {
        let mut warnings = vec!["Workers that use this pair stop when it expires."];
        if self.access_key_id.len() > 128 {
            warnings.push(
                "The access key id is longer than the 128 characters that Amazon documents. \
                 The SDKs take it, but a few other programs do not; a shorter prefix shortens it.",
            );
        }
        warnings
    }
}

/// What makes and checks the pairs of one signing key. It depends on that key too, so retiring a
/// key that has leaked shuts out whoever has the old key file.
#[derive(Clone)]
pub(super) struct PairKey {
    hash: [u8; 4],
    mac: Hmac<Sha256>,
}

/// An access key id whose MAC has yet to be checked.
pub(super) struct UnverifiedId(Vec<u8>);

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

impl PairKey {
    pub(super) fn new(secret: &[u8], key_id: &str, private_key: &[u8]) -> Self {
        let derived = keyed(secret).chain_update(b"buslane key pair");
        let hash = Sha256::digest(key_id);
        Self {
            hash: [hash[0], hash[1], hash[2], hash[3]],
            mac: keyed(&derived.chain_update(private_key).finalize().into_bytes()),
        }
    }

    /// The grant's lineage becomes the pair's parents.
    pub(super) fn mint(&self, grant: Grant, id: TokenId) -> KeyPair {
        let expires_at = grant.expires_at.min(LATEST_TIME);
        let bit = |scope| {
            SCOPES
                .iter()
                .position(|it| it == scope)
                .map_or(0, |at| 1 << at)
        };
        let scopes = (grant.access.scopes.as_ref()).map_or(ALL_SCOPES, |scopes| {
            scopes.iter().fold(0, |all, it| all | bit(it))
        });
        let prefix = grant.access.prefix.as_ref().map_or("", |it| it.as_str());
        let org = grant.org.as_str();
        let mut bytes = [
            &[VERSION][..],
            &expires_at.to_be_bytes()[3..],
            &[scopes],
            &self.hash,
            &[org.len() as u8],
            org.as_bytes(),
            &(prefix.len() as u16).to_be_bytes(),
            prefix.as_bytes(),
        ]
        .concat();
        // An outside issuer may name any text as a parent, but only an id can be revoked.
        let ids = grant.lineage.iter().chain([&id.0]);
        let ids = ids.filter_map(|id| URL_SAFE_NO_PAD.decode(id).ok());
        bytes.extend(ids.filter(|id| id.len() == ID_BYTES).flatten());
        let mac = self.mac_of(b"id", &bytes).finalize().into_bytes();
        bytes.extend_from_slice(&mac[..MAC_BYTES]);
        KeyPair {
            access_key_id: format!("{ID_PREFIX}{}", BASE32_NOPAD.encode(&bytes)),
            secret_access_key: self.secret_of(&bytes),
            id,
            expires_at,
            access: grant.access,
        }
    }

    /// What an id of this key says, and its secret.
    pub(super) fn open(&self, id: &UnverifiedId) -> Option<(Grant, String)> {
        let (body, mac) = id.0.split_last_chunk::<MAC_BYTES>()?;
        (body.get(7..11)? == self.hash).then_some(())?;
        self.mac_of(b"id", body).verify_truncated_left(mac).ok()?;
        Some((read(body)?, self.secret_of(&id.0)))
    }

    fn secret_of(&self, id: &[u8]) -> String {
        let mac = self.mac_of(b"secret", id).finalize().into_bytes();
        BASE32_NOPAD.encode(&mac[..SECRET_BYTES])
    }

    fn mac_of(&self, purpose: &[u8], bytes: &[u8]) -> Hmac<Sha256> {
        self.mac.clone().chain_update(purpose).chain_update(bytes)
    }
}

impl UnverifiedId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = (text.strip_prefix(ID_PREFIX)).filter(|_| text.len() <= MAX_ID_LENGTH)?;
        let bytes = BASE32_NOPAD.decode(text.as_bytes()).ok()?;
        (bytes.first() == Some(&VERSION)).then_some(Self(bytes))
    }

    /// The id that it claims as its own.
    pub(super) fn token_id(&self) -> Option<TokenId> {
        let (body, _) = self.0.split_last_chunk::<MAC_BYTES>()?;
        let (_, id) = body.split_last_chunk::<ID_BYTES>()?;
        read(body).map(|_| TokenId(URL_SAFE_NO_PAD.encode(id)))
    }
}

fn read(body: &[u8]) -> Option<Grant> {
    let (&[_, a, b, c, d, e, scopes, _, _, _, _, org_length], rest) = body.split_first_chunk()?;
    let (org, rest) = rest.split_at_checked(org_length.into())?;
    let (prefix_length, rest) = rest.split_first_chunk()?;
    let (prefix, ids) = rest.split_at_checked(u16::from_be_bytes(*prefix_length).into())?;
    let (org, prefix) = (str::from_utf8(org).ok()?, str::from_utf8(prefix).ok()?);
    let (ids @ [_, ..], []) = ids.as_chunks::<ID_BYTES>() else {
        return None;
    };
    let held = (0..).zip(SCOPES).filter(|(at, _)| scopes >> at & 1 == 1);
    Some(Grant {
        org: buslane_bus::org(org).ok()?,
        subject: org.to_owned(),
        expires_at: u64::from_be_bytes([0, 0, 0, a, b, c, d, e]),
        access: Access {
            scopes: (scopes != ALL_SCOPES).then(|| held.map(|(_, scope)| scope).collect()),
            prefix: (!prefix.is_empty())
                .then(|| prefix.parse())
                .transpose()
                .ok()?,
        },
        lineage: ids.iter().map(|id| URL_SAFE_NO_PAD.encode(id)).collect(),
        built_in_key: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> PairKey {
        PairKey::new(&[1; 32], "kid", b"private")
    }

    fn mint(org: &str, access: Access, parents: usize) -> KeyPair {
        let grant = Grant {
            org: buslane_bus::org(org).unwrap(),
            subject: String::new(),
            expires_at: u64::MAX,
            access,
            lineage: vec!["P".repeat(16); parents],
            built_in_key: None,
        };
        key().mint(grant, TokenId("I".repeat(16)))
    }

    fn open(key: &PairKey, id: &str) -> Option<(Grant, String)> {
        key.open(&UnverifiedId::parse(id)?)
    }

    #[test]
    fn the_longest_id_says_all_that_its_token_would() {
        let access = Access {
            scopes: Some(vec![Scope::Publish, Scope::Read]),
            prefix: Some("p".repeat(256).parse().unwrap()),
        };
        let pair = mint(&"o".repeat(64), access.clone(), 8);
        assert!(pair.access_key_id.len() <= 730 && pair.warnings().len() == 2);
        let (grant, secret) = open(&key(), &pair.access_key_id).unwrap();
        assert_eq!((grant.access, grant.expires_at), (access, LATEST_TIME));
        assert_eq!((grant.lineage.len(), &grant.lineage[8]), (9, &pair.id.0));
        assert_eq!((secret.len(), secret), (40, pair.secret_access_key));
        assert_eq!(pair.access_key_id.parse(), Ok(pair.id));
    }

    #[test]
    fn no_scopes_are_not_all_scopes() {
        for scopes in [None, Some(Vec::new())] {
            let access = Access {
                scopes,
                prefix: None,
            };
            let pair = mint("acme", access.clone(), 0);
            assert_eq!(open(&key(), &pair.access_key_id).unwrap().0.access, access);
        }
    }

    #[test]
    fn an_id_opens_only_unedited_under_its_secret_and_its_signing_key() {
        let id = mint("acme", Access::default(), 1).access_key_id;
        for other in [(&[2; 32], &b"private"[..]), (&[1; 32], b"another")] {
            assert!(open(&PairKey::new(other.0, "kid", other.1), &id).is_none());
        }
        for index in 0..id.len() {
            let other = if &id[index..=index] == "A" { "Q" } else { "A" };
            let edited = format!("{}{other}{}", &id[..index], &id[index + 1..]);
            assert!(open(&key(), &edited).is_none() && open(&key(), &id[..index]).is_none());
        }
    }
}
