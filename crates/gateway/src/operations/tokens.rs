//! The caller's own token: describing it, and minting a narrower one.

use std::time::{Duration, SystemTime};

use crate::identity::{Access, KeyPair, Minted, Principal, Scope};
use crate::{Action, Caller, Refusal};

const LONGEST_IN_URL: Duration = Duration::from_secs(60 * 60);

impl Caller {
    /// What the caller's token says.
    pub fn describe_token(&self) -> Result<&Principal, Refusal> {
        self.authorize(Action::Mint)?;
        Ok(self.principal())
    }

    /// Refuses a token that is worth too much to travel in a URL, which proxies and browsers record.
    pub fn check_fit_for_url(&self) -> Result<(), Refusal> {
        let principal = self.principal();
        let time_left = principal.expires_at().duration_since(SystemTime::now());
        let detail = if (principal.access().scopes().iter()).any(|scope| *scope != Scope::Read) {
            "a token in a URL must have only the read scope"
        } else if time_left.is_ok_and(|left| left > LONGEST_IN_URL) {
            "a token in a URL must expire within an hour"
        } else {
            return Ok(());
        };
        Err(Refusal::Forbidden(detail.into()))
    }

    /// Signs a token that is no wider and no longer-lived than the caller's. What `asked` leaves
    /// open stays as it is in the caller's token.
    pub fn mint_token(&self, asked: Access, lifetime: Option<Duration>) -> Result<Minted, Refusal> {
        self.check_mint(&asked, lifetime)?;
        let authenticator = &self.services.authenticator;
        Ok(authenticator.mint(self.principal(), asked, lifetime)?)
    }

    /// The same, as a key pair for the SQS endpoint.
    pub fn mint_key_pair(
        &self,
        asked: Access,
        lifetime: Option<Duration>,
    ) -> Result<KeyPair, Refusal> {
        self.check_mint(&asked, lifetime)?;
        let authenticator = &self.services.authenticator;
        Ok(authenticator.mint_key_pair(self.principal(), asked, lifetime)?)
    }

    fn check_mint(&self, asked: &Access, lifetime: Option<Duration>) -> Result<(), Refusal> {
        self.authorize(Action::Mint)?;
        if asked.scopes.as_ref().is_some_and(Vec::is_empty) {
            return Err(Refusal::field("scopes", "at least one, or leave it out"));
        }
        if lifetime.is_some_and(|lifetime| lifetime.as_secs() == 0) {
            return Err(Refusal::field("ttl", "at least 1s"));
        }
        Ok(())
    }
}
