//! Public keys, and the JSON Web Key Sets that issuers publish them in (RFC 7517, 7518 and 8037).
//!
//! A key decides which algorithms it verifies; a token can only choose among those.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::signature::{
    self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::Value;

use super::without_byte_order_mark;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Algorithm {
    Rs256,
    Rs384,
    Rs512,
    Ps256,
    Ps384,
    Ps512,
    Es256,
    Es384,
    Es512,
    Ed25519,
}

impl Algorithm {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "RS256" => Some(Self::Rs256),
            "RS384" => Some(Self::Rs384),
            "RS512" => Some(Self::Rs512),
            "PS256" => Some(Self::Ps256),
            "PS384" => Some(Self::Ps384),
            "PS512" => Some(Self::Ps512),
            "ES256" => Some(Self::Es256),
            "ES384" => Some(Self::Es384),
            "ES512" => Some(Self::Es512),
            "EdDSA" | "Ed25519" => Some(Self::Ed25519),
            _ => None,
        }
    }
}

/// All that a key set lists under one `kid`. Issuers list a key once for each of its algorithms.
#[derive(Default, PartialEq)]
pub(super) struct PublicKey(Vec<Jwk>);

impl PublicKey {
    pub(super) fn p256(point: Vec<u8>) -> Self {
        Self(vec![Jwk {
            algorithm: Some(Algorithm::Es256),
            material: Material::Point(point),
        }])
    }

    pub(super) fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
        (self.0.iter()).any(|jwk| jwk.verifies(algorithm, message, signature))
    }
}

#[derive(PartialEq)]
struct Jwk {
    /// `None` only for an RSA key whose issuer did not tie it to one algorithm.
    algorithm: Option<Algorithm>,
    material: Material,
}

#[derive(PartialEq)]
enum Material {
    Rsa {
        modulus: Vec<u8>,
        exponent: Vec<u8>,
    },
    /// For ECDSA, uncompressed: 4, then x, then y. For Ed25519, its 32 bytes.
    Point(Vec<u8>),
}

impl Jwk {
    fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
        if self.algorithm.is_some_and(|own| own != algorithm) {
            return false;
        }
        match &self.material {
            Material::Rsa { modulus, exponent } => {
                let scheme = match algorithm {
                    Algorithm::Rs256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                    Algorithm::Rs384 => &signature::RSA_PKCS1_2048_8192_SHA384,
                    Algorithm::Rs512 => &signature::RSA_PKCS1_2048_8192_SHA512,
                    Algorithm::Ps256 => &signature::RSA_PSS_2048_8192_SHA256,
                    Algorithm::Ps384 => &signature::RSA_PSS_2048_8192_SHA384,
                    Algorithm::Ps512 => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                let key = RsaPublicKeyComponents {
                    n: modulus,
                    e: exponent,
                };
                key.verify(scheme, message, signature).is_ok()
            }
            Material::Point(point) => {
                let scheme: &dyn VerificationAlgorithm = match algorithm {
                    Algorithm::Es256 => &signature::ECDSA_P256_SHA256_FIXED,
                    Algorithm::Es384 => &signature::ECDSA_P384_SHA384_FIXED,
                    Algorithm::Es512 => &signature::ECDSA_P521_SHA512_FIXED,
                    Algorithm::Ed25519 => &signature::ED25519,
                    _ => return false,
                };
                let key = UnparsedPublicKey::new(scheme, point);
                key.verify(message, signature).is_ok()
            }
        }
    }

    /// `None` for a key that is broken, unsupported, or not meant for checking signatures.
    fn read(jwk: &Value) -> Option<Self> {
        let for_signatures = jwk["use"].is_null() || jwk["use"] == "sig";
        let operations = jwk["key_ops"].as_array();
        if !for_signatures || operations.is_some_and(|all| !all.iter().any(|one| one == "verify")) {
            return None;
        }
        let declared = match jwk["alg"].as_str() {
            Some(name) => Some(Algorithm::named(name)?),
            None => None,
        };
        let on_curve = |algorithm, point| {
            declared
                .is_none_or(|named| named == algorithm)
                .then_some(Self {
                    algorithm: Some(algorithm),
                    material: Material::Point(point),
                })
        };
        match jwk["kty"].as_str()? {
            "RSA" => Some(Self {
                algorithm: declared,
                material: Material::Rsa {
                    modulus: integer(&jwk["n"])?,
                    exponent: integer(&jwk["e"])?,
                },
            }),
            "EC" => {
                let (algorithm, coordinate_bytes) = match jwk["crv"].as_str()? {
                    "P-256" => (Algorithm::Es256, 32_usize),
                    "P-384" => (Algorithm::Es384, 48),
                    "P-521" => (Algorithm::Es512, 66),
                    _ => return None,
                };
                let mut point = vec![4];
                for coordinate in [integer(&jwk["x"])?, integer(&jwk["y"])?] {
                    let padding = coordinate_bytes.checked_sub(coordinate.len())?;
                    point.extend(std::iter::repeat_n(0, padding).chain(coordinate));
                }
                on_curve(algorithm, point)
            }
            "OKP" if jwk["crv"] == "Ed25519" => {
                let point = bytes(&jwk["x"]).filter(|point| point.len() == 32)?;
                on_curve(Algorithm::Ed25519, point)
            }
            _ => None,
        }
    }
}

/// Real issuers add and drop base64 padding.
fn bytes(member: &Value) -> Option<Vec<u8>> {
    let text = member.as_str()?.trim_end_matches('=');
    URL_SAFE_NO_PAD.decode(text).ok()
}

/// A big-endian integer without leading zeros, which issuers add and drop too.
fn integer(member: &Value) -> Option<Vec<u8>> {
    let bytes = bytes(member)?;
    let first_significant = bytes.iter().position(|&byte| byte != 0)?;
    Some(bytes[first_significant..].to_vec())
}

/// One issuer's keys, by `kid`.
pub(super) type KeySet = HashMap<String, Arc<PublicKey>>;

/// Reads a key set. Unusable keys are passed over, since issuers mix them with signing keys.
pub(super) fn parse(document: &[u8]) -> Result<KeySet, String> {
    #[derive(Deserialize)]
    struct Document {
        keys: Vec<Value>,
    }

    let document: Document = serde_json::from_slice(without_byte_order_mark(document))
        .map_err(|error| format!("it is not a JSON Web Key Set: {error}"))?;
    let mut keys: HashMap<&str, PublicKey> = HashMap::new();
    for listed in &document.keys {
        if let Some((id, jwk)) = listed["kid"].as_str().zip(Jwk::read(listed)) {
            keys.entry(id).or_default().0.push(jwk);
        }
    }
    let shared = |(id, key): (&str, _)| (id.to_owned(), Arc::new(key));
    Ok(keys.into_iter().map(shared).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_named_signing_keys_are_kept() {
        let document = json!({"keys": [
            {"kid": "good", "kty": "RSA", "n": "AQAB", "e": "AQAB", "key_ops": ["verify"]},
            {"kty": "RSA", "n": "AQAB", "e": "AQAB"},
            {"kid": "encrypts", "kty": "RSA", "n": "AQAB", "e": "AQAB", "use": "enc"},
            {"kid": "wraps", "kty": "RSA", "n": "AQAB", "e": "AQAB", "key_ops": ["wrapKey"]},
            {"kid": "oaep", "kty": "RSA", "n": "AQAB", "e": "AQAB", "alg": "RSA-OAEP"},
            {"kid": "exchanges", "kty": "OKP", "crv": "X25519", "x": "A".repeat(43)},
            {"kid": "short", "kty": "OKP", "crv": "Ed25519", "x": "AQAB"},
            {"kid": "shared", "kty": "oct", "k": "AQAB"},
            {"kid": "mixed", "kty": "EC", "crv": "P-256", "x": "AQ", "y": "AQ", "alg": "ES384"},
            {"kid": "wide", "kty": "EC", "crv": "P-256", "x": "AQAB".repeat(11), "y": "AQ"},
            17,
        ]});
        let keys = parse(format!("\u{feff}{document}\r\n").as_bytes()).unwrap();
        assert_eq!(keys.keys().collect::<Vec<_>>(), ["good"]);
    }

    #[test]
    fn leading_zeros_and_padding_do_not_change_a_key() {
        let key = |x| Jwk::read(&json!({"kty": "EC", "crv": "P-256", "x": x, "y": "Ag"}));
        let mut point = vec![0; 65];
        (point[0], point[32], point[64]) = (4, 1, 2);
        for x in ["AQ", "AQ==", "AAAB"] {
            assert!(
                Vec::from_iter(key(x)) == PublicKey::p256(point.clone()).0,
                "{x}"
            );
        }
    }
}
