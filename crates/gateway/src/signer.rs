//! The sender of a signed request, before its signature has been checked.
//!
//! Invariant: an access key id is no secret. So a [`Signer`] can do nothing and counts against no
//! quota until it has been turned into a [`Caller`], which takes the proof of its secret.

use crate::{Action, BodyPermit, Caller};

/// Whoever names a genuine access key id.
pub struct Signer {
    caller: Caller,
    secret: String,
}

impl Signer {
    pub(crate) fn new(caller: Caller, secret: String) -> Self {
        Self { caller, secret }
    }

    /// A permit for a body that may be above [`BodyPermit::SMALL_BODY`], which the signature covers.
    pub fn body_permit(&mut self) -> BodyPermit {
        self.caller.body_permit(Action::Publish)
    }

    /// `is_signed` gets the secret access key, and says whether the request was signed with it.
    pub async fn verify(self, is_signed: impl FnOnce(&str) -> bool) -> Option<Caller> {
        is_signed(&self.secret).then_some(())?;
        self.caller.account.wait_to_start().await;
        Some(self.caller)
    }
}
