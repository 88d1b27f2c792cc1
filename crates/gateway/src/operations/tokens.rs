//! Minting a narrower token from the caller's own.

use std::time::Duration;

use crate::identity::{Access, Minted};
use crate::{Action, Caller, Refusal};

impl Caller {
    /// Signs a token that is no wider and no longer-lived than the caller's. What `asked` leaves
    /// open stays as it is in the caller's token.
    pub fn mint_token(&self, asked: Access, lifetime: Option<Duration>) -> Result<Minted, Refusal> {
        self.authorize(Action::Mint)?;
        if asked.scopes.as_ref().is_some_and(Vec::is_empty) {
            return Err(Refusal::field("scopes", "at least one, or leave it out"));
        }
        if lifetime.is_some_and(|lifetime| lifetime.as_secs() == 0) {
            return Err(Refusal::field("ttl", "at least 1s"));
        }
        let authenticator = &self.services.authenticator;
        Ok(authenticator.mint(self.principal(), asked, lifetime)?)
    }
}
