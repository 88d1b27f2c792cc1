//! The caller: who it is, how far its token reaches, and whose quotas it uses.
//!
//! A handler states its scope in its argument's type. Plain `Tenant` needs `admin`, so a route that
//! says nothing is closed to narrow tokens. `tests/product/gateway/routes.rs` walks every route.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use buslane_bus::Org;
use serde::Serialize;

use self::need::{Admin, Need};
use super::Problem;
use super::room::Room;
use crate::Api;
use crate::identity::{AuthError, Principal, REVOKED, Scope};
use crate::quota::Account;

/// What a route asks of a token.
pub(crate) mod need {
    use super::Scope;

    pub(crate) trait Need: Send + Sync {
        const SCOPE: Option<Scope>;
        /// Whether the org's request rate applies. It never does to settling and deleting.
        const IS_RATED: bool = true;
    }

    /// Any valid token.
    pub(crate) enum Nothing {}
    pub(crate) enum Publish {}
    pub(crate) enum Consume {}
    /// `consume`, to end or extend a lease.
    pub(crate) enum Settle {}
    pub(crate) enum Admin {}
    /// `admin`, to delete by another method than `DELETE`.
    pub(crate) enum Remove {}

    impl Need for Nothing {
        const SCOPE: Option<Scope> = None;
    }

    impl Need for Publish {
        const SCOPE: Option<Scope> = Some(Scope::Publish);
    }

    impl Need for Consume {
        const SCOPE: Option<Scope> = Some(Scope::Consume);
    }

    impl Need for Settle {
        const SCOPE: Option<Scope> = Some(Scope::Consume);
        const IS_RATED: bool = false;
    }

    impl Need for Admin {
        const SCOPE: Option<Scope> = Some(Scope::Admin);
    }

    impl Need for Remove {
        const SCOPE: Option<Scope> = Some(Scope::Admin);
        const IS_RATED: bool = false;
    }
}

/// The verified caller, and the only source of an org in a handler.
pub(crate) struct Tenant<N = Admin> {
    principal: Principal,
    pub(crate) account: Arc<Account>,
    /// Holds the place of a large body for as long as the handler runs.
    room: Option<Room>,
    need: PhantomData<N>,
}

impl<N> Tenant<N> {
    /// Check each name that the caller gives with [`Self::reach`] before using this.
    pub(crate) fn org(&self) -> &Org {
        self.principal.org()
    }

    pub(crate) fn principal(&self) -> &Principal {
        &self.principal
    }

    /// What the caller's names must start with; empty if it reaches all.
    pub(crate) fn prefix(&self) -> &str {
        let prefix = self.principal.access().prefix.as_ref();
        prefix.map_or("", |prefix| prefix.as_str())
    }

    /// Refuses a subject, filter, topic, stream or bucket outside the token's prefix.
    pub(crate) fn reach(&self, name: &str) -> Result<(), Problem> {
        if self.principal.access().reaches(name) {
            return Ok(());
        }
        let prefix = self.prefix();
        Err(forbidden(format!(
            "the token reaches only names that start with {prefix:?}"
        )))
    }

    /// Refuses a token with a prefix, for what concerns the whole org.
    pub(crate) fn reach_all(&self) -> Result<(), Problem> {
        match self.prefix() {
            "" => Ok(()),
            _ => Err(forbidden("this needs a token without a prefix".to_owned())),
        }
    }

    /// An answer that carries messages, and so may be large.
    pub(crate) fn answer(&self, answer: &impl Serialize) -> Response {
        let json = serde_json::to_vec(answer).expect("an answer has only string keys");
        let json = self.account.unsent.hold(json);
        ([(CONTENT_TYPE, "application/json")], json).into_response()
    }

    /// The same for a read that took nothing, which can still be refused.
    pub(crate) fn answer_read(&self, answer: &impl Serialize) -> Result<Response, Problem> {
        self.account.unsent.check()?;
        Ok(self.answer(answer))
    }

    /// Runs work that may `wait` on others, as one of the org's parked requests if it does.
    pub(crate) async fn park<T, E: Into<Problem>>(
        &self,
        api: &Api,
        wait: Duration,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Problem> {
        if wait.is_zero() {
            return work.await.map_err(Into::into);
        }
        let _place = self.account.park()?;
        if let Some(room) = &self.room {
            room.end_turn();
        }
        self.unless_revoked(api, work).await
    }

    /// Drops `work` if the caller's token is revoked meanwhile.
    pub(crate) async fn unless_revoked<T, E: Into<Problem>>(
        &self,
        api: &Api,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Problem> {
        tokio::select! {
            biased;
            () = api.authenticator.revoked(&self.principal) => Err(REVOKED.into()),
            outcome = work => outcome.map_err(Into::into),
        }
    }
}

impl<N: Need> FromRequestParts<Api> for Tenant<N> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let (_, bearer) = (parts.headers.get(AUTHORIZATION))
            .and_then(|value| value.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
            .ok_or(AuthError::Unauthenticated(
                "send a token as Authorization: Bearer <token>",
            ))?;
        let principal = api.authenticator.authenticate(bearer).await?;
        tracing::Span::current().record("org", principal.org().as_str());
        if let Some(scope) = N::SCOPE.filter(|scope| !principal.access().allows(*scope)) {
            return Err(forbidden(format!("this needs the {scope} scope")));
        }
        let account = api.accounts.of(principal.org());
        if N::IS_RATED && parts.method != Method::DELETE {
            account.count_request()?;
            if N::SCOPE == Some(Scope::Consume) {
                account.unsent.check()?;
            }
        }
        let room = Room::offer(parts, &account, N::SCOPE == Some(Scope::Publish));
        Ok(Self {
            principal,
            account,
            room,
            need: PhantomData,
        })
    }
}

fn forbidden(detail: String) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, "forbidden", detail)
}
