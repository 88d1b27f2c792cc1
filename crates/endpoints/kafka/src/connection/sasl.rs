//! The exchange by which a connection logs in, or renews its login.

use std::time::Duration;

use buslane_gateway::Refusal;
use futures_util::FutureExt as _;
use kafka_protocol::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};

use super::{Connection, Expected, REFUSED};
use crate::codec::Head;
use crate::failure::{Close, Code, Failure, Outcome as _};
use crate::login::Mechanism;
use crate::requests::Session;

/// Zero would mean no end, and a large value overflows clients' timers.
const REPORTED_LIFETIME: (Duration, Duration) =
    (Duration::from_millis(1), Duration::from_secs(24 * 60 * 60));

impl Connection<'_> {
    pub(super) async fn shake_hands(&mut self, head: &Head, name: &str) -> Result<(), Close> {
        let refusal = match Mechanism::named(name) {
            None => Some(Code::UnsupportedSaslMechanism),
            Some(asked) if *self.mechanism.get_or_insert(asked) != asked => {
                Some(Code::IllegalSaslState)
            }
            Some(_) => None,
        };
        self.expected = if head.version == 0 {
            Expected::BareCredential
        } else {
            Expected::Authenticate
        };
        let answer = (SaslHandshakeResponse::default())
            .with_error_code(refusal.map_or(0, |code| code.code()))
            .with_mechanisms(Mechanism::NAMES.map(Into::into).into());
        self.frames.write(&head.answer(&answer)?).await?;
        refusal.map_or(Ok(()), |_| Err(REFUSED))
    }

    pub(super) async fn authenticate(&mut self, head: &Head, message: &[u8]) -> Result<(), Close> {
        let outcome = match self.expected {
            Expected::Authenticate => self.log_in(message).await?,
            _ => Err(Failure::new(
                Code::IllegalSaslState,
                "a handshake must come first",
            )),
        };
        let (least, most) = REPORTED_LIFETIME;
        let lifetime = outcome
            .as_ref()
            .map_or(0, |left| (*left).clamp(least, most).as_millis());
        let answer = (SaslAuthenticateResponse::default())
            .with_error_code(outcome.code())
            .with_error_message(outcome.message())
            .with_session_lifetime_ms(lifetime as i64);
        self.frames.write(&head.answer(&answer)?).await?;
        outcome.map(drop).map_err(|_| REFUSED)
    }

    /// Gives the time that the token has left. A fault of ours is no refusal, which clients take as final.
    pub(super) async fn log_in(
        &mut self,
        message: &[u8],
    ) -> Result<Result<Duration, Failure>, Close> {
        let refuse = |why: &dyn ToString| {
            Ok(Err(Failure::new(
                Code::SaslAuthenticationFailed,
                why.to_string(),
            )))
        };
        let Some(token) = self
            .mechanism
            .and_then(|mechanism| mechanism.token(message))
        else {
            return refuse(&"the message holds no token");
        };
        let client = match self.endpoint.gateway.log_in(token).await {
            Ok(client) => client,
            Err(refusal @ (Refusal::Unauthenticated(_) | Refusal::Forbidden(_))) => {
                return refuse(&refusal);
            }
            Err(_) => return Err(Close("its token cannot be checked")),
        };
        let time_left = client.time_left();
        (self.ended, self.expected) = (client.ended().boxed(), Expected::Request);
        match &mut self.session {
            None => self.session = Some(Session::new(self.endpoint, client, self.peer.clone())),
            Some(session) if session.client().org_hash() == client.org_hash() => {
                session.renew(client)
            }
            Some(_) => return refuse(&"a connection cannot change its org"),
        }
        Ok(Ok(time_left))
    }
}
