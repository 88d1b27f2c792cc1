//! What a genuine token's claims must say, and which org they name. No I/O and no clock.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::Value;

use super::AuthError::{self, Forbidden, Unauthenticated};
use super::access::Claim;
use super::{Access, Grant, TokenId};

/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 120;
/// The end of the year 9999. Later times are cut to it, so that arithmetic cannot overflow.
pub(super) const LATEST_TIME: u64 = 253_402_300_799;
const MAX_SUBJECT_CHARACTERS: usize = 255;

/// One issuer's limits.
pub(super) struct Rules {
    /// `None` accepts any audience.
    pub(super) audiences: Option<Vec<String>>,
    /// A JSON pointer to the claim that is compared with them.
    pub(super) audience_claim: String,
    /// `None` accepts any org.
    pub(super) orgs: Option<HashSet<String>>,
    pub(super) org_source: OrgSource,
}

pub(super) enum OrgSource {
    /// A person's first membership, or a machine's owner.
    Standard,
    Pointer(String),
    Fixed(String),
}

impl Rules {
    /// Judges the claims of a token that this issuer signed. `now` is in Unix seconds.
    pub(super) fn admit(&self, claims: &Value, id: TokenId, now: u64) -> Result<Grant, AuthError> {
        let expires_at = check_lifetime(claims, now)?;
        let audience = claims.pointer(&self.audience_claim);
        if !self.accepts_audience(audience.unwrap_or(&Value::Null)) {
            return Err(Unauthenticated("the token is meant for another audience"));
        }
        let subject = ["sub", "preferred_username", "name"]
            .into_iter()
            .find_map(|claim| name(&claims[claim]).filter(|name| !name.is_empty()))
            .ok_or(Unauthenticated(
                "the token has no sub, preferred_username or name",
            ))?;

        let name = self.org_source.read(claims);
        let name = &*name.ok_or(Forbidden("the token names no org"))?;
        let org = buslane_bus::org(name)
            .map_err(|_| Forbidden("the token's org is not 1 to 64 of A-Z a-z 0-9 _ -"))?;
        if self.orgs.as_ref().is_some_and(|orgs| !orgs.contains(name)) {
            return Err(Forbidden("the token's issuer may not speak for its org"));
        }
        let Claim {
            scopes,
            prefix,
            parents: mut lineage,
        } = Claim::read(&claims["buslane"])?;
        lineage.push(id.0);
        Ok(Grant {
            org,
            subject: subject.chars().take(MAX_SUBJECT_CHARACTERS).collect(),
            expires_at,
            access: Access { scopes, prefix },
            lineage,
            built_in_key: None,
        })
    }

    fn accepts_audience(&self, claim: &Value) -> bool {
        let Some(accepted) = &self.audiences else {
            return true;
        };
        let claimed = match claim {
            Value::Array(several) => several.as_slice(),
            one => std::slice::from_ref(one),
        };
        claimed
            .iter()
            .any(|one| accepted.iter().any(|aud| one == aud))
    }
}

impl OrgSource {
    fn read<'a>(&'a self, claims: &'a Value) -> Option<Cow<'a, str>> {
        match self {
            Self::Fixed(org) => Some(org.into()),
            Self::Pointer(pointer) => name(claims.pointer(pointer)?),
            Self::Standard => {
                let memberships = &claims["orgs"];
                let has_none =
                    memberships.is_null() || memberships.as_array().is_some_and(Vec::is_empty);
                // A person's `owner` is the org of the login application, never the tenant.
                if has_none && claims["type"] == "application" {
                    name(&claims["owner"])
                } else {
                    name(&memberships[0]["org"])
                }
            }
        }
    }
}

/// A string, or a whole number in decimal. A fraction, or a number too large to be exact, could
/// give two names the same text.
fn name(claim: &Value) -> Option<Cow<'_, str>> {
    match claim {
        Value::String(text) => Some(text.into()),
        _ => Some(claim.as_u64()?.to_string().into()),
    }
}

/// Returns the expiry of a token that is valid now.
pub(super) fn check_lifetime(claims: &Value, now: u64) -> Result<u64, AuthError> {
    let expires_at =
        time(&claims["exp"]).ok_or(Unauthenticated("the token has no expiry (exp)"))?;
    if has_expired(expires_at, now) {
        return Err(Unauthenticated("the token has expired"));
    }
    let start = &claims["nbf"];
    if !start.is_null() && time(start).is_none_or(|start| start > now + LEEWAY_SECONDS) {
        return Err(Unauthenticated("the token is not valid yet (nbf)"));
    }
    Ok(expires_at)
}

/// JWT times may have a fraction. The cast turns a negative one into zero.
fn time(claim: &Value) -> Option<u64> {
    Some((claim.as_f64()? as u64).min(LATEST_TIME))
}

pub(super) fn has_expired(expires_at: u64, now: u64) -> bool {
    now >= expires_at + LEEWAY_SECONDS
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_leeway_is_two_minutes_on_both_ends() {
        let claims = json!({"nbf": 1000, "exp": 2000.5});
        let valid = [879, 880, 2119, 2120].map(|now| check_lifetime(&claims, now).is_ok());
        assert_eq!(valid, [false, true, true, false]);
    }

    #[test]
    fn extreme_times_do_not_overflow() {
        assert_eq!(
            check_lifetime(&json!({"exp": 1e300}), 1000),
            Ok(LATEST_TIME)
        );
        assert!(check_lifetime(&json!({"exp": -1e300}), 1000).is_err());
        assert!(check_lifetime(&json!({"exp": 2000, "nbf": u64::MAX}), 1000).is_err());
    }
}
