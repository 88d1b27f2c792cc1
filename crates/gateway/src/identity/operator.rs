//! The operator's token: one of the built-in issuer's, with a `type` of its own and no org.
//!
//! Invariant: only [`Keyring::mint_operator`](super::Keyring::mint_operator) writes that type. What a
//! tenant mints is always an `application`, and an outside issuer's claims are never read here.

use super::AuthError::{self, Forbidden};
use super::jwt::UnverifiedToken;
use super::{Authenticator, REVOKED, claims, keyring, unix_seconds};

pub(super) const TYPE: &str = "operator";
const NOT_THE_OPERATORS: AuthError =
    Forbidden("this needs a token from `buslane token --operator`");

impl Authenticator {
    pub(crate) async fn authenticate_operator(&self, bearer: &str) -> Result<(), AuthError> {
        let token = UnverifiedToken::parse(bearer.trim_ascii())?;
        if token.claimed_issuer() != Some(keyring::ISSUER) {
            return Err(NOT_THE_OPERATORS);
        }
        let (id, key) = (token.id(), self.own_issuer.keys.find(token.key_id()).await?);
        let claims = token.verify(&key)?;
        claims::check_lifetime(&claims, unix_seconds())?;
        if self.revocations.contains(&id) {
            return Err(REVOKED);
        }
        (claims["type"] == TYPE)
            .then_some(())
            .ok_or(NOT_THE_OPERATORS)
    }
}
