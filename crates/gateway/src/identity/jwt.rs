//! The compact form of a JSON Web Token (RFC 7515, RFC 7519).
//!
//! Claims leave this module only through a successful signature check. The usual JWT crate has no
//! ES512, so the framing is done here, and all cryptography by `aws-lc-rs`.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::AuthError::{self, Unauthenticated};
use super::jwks::{Algorithm, PublicKey};
use super::{TokenId, keyring};

const MAX_TOKEN_BYTES: usize = 32 * 1024;
const MALFORMED: AuthError = Unauthenticated("the token is not a JSON Web Token");

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

/// A well-formed token that anybody may have written.
pub(super) struct UnverifiedToken<'a> {
    algorithm: Algorithm,
    key_id: String,
    claims: Value,
    signed_text: &'a str,
    signature: Vec<u8>,
}

impl<'a> UnverifiedToken<'a> {
    pub(super) fn parse(token: &'a str) -> Result<Self, AuthError> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Unauthenticated("the token is longer than 32 KiB"));
        }
        let (signed_text, signature) = token.rsplit_once('.').ok_or(MALFORMED)?;
        let (header, claims) = signed_text.split_once('.').ok_or(MALFORMED)?;
        let header: Header = decode_json(header)?;
        if header.crit.is_some() {
            return Err(Unauthenticated(
                "the token demands an extension (crit) that is not supported",
            ));
        }
        Ok(Self {
            algorithm: Algorithm::named(&header.alg).ok_or(Unauthenticated(
                "the token's algorithm is not EdDSA, or RS, PS or ES with 256, 384 or 512",
            ))?,
            key_id: header
                .kid
                .ok_or(Unauthenticated("the token names no key (kid)"))?,
            claims: decode_json(claims)?,
            signed_text,
            signature: URL_SAFE_NO_PAD.decode(signature).map_err(|_| MALFORMED)?,
        })
    }

    /// Good only for choosing whose keys to check the token against.
    pub(super) fn claimed_issuer(&self) -> Option<&str> {
        self.claims["iss"].as_str()
    }

    pub(super) fn key_id(&self) -> &str {
        &self.key_id
    }

    pub(super) fn id(&self) -> TokenId {
        let is_built_in = self.claimed_issuer() == Some(keyring::ISSUER);
        let own = self.claims["jti"].as_str().filter(|_| is_built_in);
        (own.and_then(TokenId::parse)).unwrap_or_else(|| TokenId::of_signed_text(self.signed_text))
    }

    /// Returns the claims, if `key` signed them.
    pub(super) fn verify(self, key: &PublicKey) -> Result<Value, AuthError> {
        if key.verifies(self.algorithm, self.signed_text.as_bytes(), &self.signature) {
            Ok(self.claims)
        } else {
            Err(Unauthenticated("the token's signature is wrong"))
        }
    }
}

/// Frames a token around the signature that `sign` makes.
pub(super) fn encode<S: AsRef<[u8]>, E>(
    header: &Value,
    claims: &Value,
    sign: impl FnOnce(&[u8]) -> Result<S, E>,
) -> Result<String, E> {
    let header = URL_SAFE_NO_PAD.encode(header.to_string());
    let claims = URL_SAFE_NO_PAD.encode(claims.to_string());
    let signed_text = format!("{header}.{claims}");
    let signature = URL_SAFE_NO_PAD.encode(sign(signed_text.as_bytes())?);
    Ok(format!("{signed_text}.{signature}"))
}

fn decode_json<T: DeserializeOwned>(part: &str) -> Result<T, AuthError> {
    let json = URL_SAFE_NO_PAD.decode(part).map_err(|_| MALFORMED)?;
    serde_json::from_slice(&json).map_err(|_| MALFORMED)
}
