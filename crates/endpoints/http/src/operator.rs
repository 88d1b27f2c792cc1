//! The ops port's `/v1/operator` and its page. `docs/orgs.md` describes them.
//!
//! Invariant: no router holds both these routes and a tenant's.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{get, post};
use axum::{Json, Router};
use buslane_bus::Org;
use buslane_gateway::Gateway;
use buslane_gateway::operator::{
    Operator, OrgChange, OrgDetails, OrgList, Sort, parse_limit, parse_quota,
};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::console::{self, Audience};
use crate::http::{Body, Path, Problem, Query, bearer, observe};
use crate::{Cors, Metrics};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

/// What the routes need of the server.
pub trait Server: Send + Sync {
    /// `None` while it starts.
    fn gateway(&self) -> Option<Gateway>;

    /// Reads the settings again. After an error, which is for people, nothing has changed.
    fn reload(&self) -> BoxFuture<'_, Result<Reloaded, String>>;
}

/// The outcome of a reload.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reloaded {
    /// The settings that differ from those in force until a restart.
    pub needs_restart: Vec<String>,
}

/// `probes`, which need no token, with the operator's routes and page.
pub fn endpoint(probes: Router, server: Arc<dyn Server>) -> Router {
    let routes = Router::new()
        .route("/v1/operator/orgs", get(list_orgs))
        .route("/v1/operator/orgs/{org}", get(show_org).put(set_org))
        .route("/v1/operator/reload", post(reload))
        .merge(console::routes(Audience::Operator))
        .with_state(server);
    let routes = crate::refuse_the_rest(routes);
    // Metrics of their own, which nothing reads: those of the API count tenants' requests.
    let cors = Cors::allowing([]);
    observe::apply(routes, Metrics::default(), cors.clone()).merge(cors.apply(probes))
}

/// The verified operator.
struct Verified(Operator);

impl FromRequestParts<Arc<dyn Server>> for Verified {
    type Rejection = Problem;

    async fn from_request_parts(
        parts: &mut Parts,
        server: &Arc<dyn Server>,
    ) -> Result<Self, Problem> {
        let token = bearer(parts)?;
        let gateway = server
            .gateway()
            .ok_or(unavailable("the server is starting"))?;
        Ok(Self(gateway.authenticate_operator(token).await?))
    }
}

fn unavailable(detail: &'static str) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail)
}

fn org(name: &str) -> Result<Org, Problem> {
    buslane_bus::org(name).map_err(|rule| Problem::field("org", rule))
}

async fn list_orgs(Verified(operator): Verified, query: Query) -> Result<Json<OrgList>, Problem> {
    if let Some(name) = query
        .names()
        .find(|name| !["sort", "limit", "offset"].contains(name))
    {
        return Err(Problem::field(
            name,
            "the parameters are sort, limit and offset",
        ));
    }
    let sort = query.text("sort").map_or(Ok(Sort::default()), str::parse);
    let sort = sort.map_err(|rule| Problem::field("sort", rule))?;
    let number = |name, default| {
        let parsed = query.text(name).map_or(Ok(default), str::parse);
        parsed.map_err(|_| Problem::field(name, "expected a whole number"))
    };
    let (offset, limit) = (number("offset", 0)?, number("limit", DEFAULT_LIMIT)?);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(Problem::field(
            "limit",
            format!("expected 1 to {MAX_LIMIT}"),
        ));
    }
    Ok(Json(operator.list(sort, offset, limit).await?))
}

async fn show_org(
    Verified(operator): Verified,
    Path(name): Path<String>,
) -> Result<Json<OrgDetails>, Problem> {
    Ok(Json(operator.show(&org(&name)?).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    quotas: Option<BTreeMap<String, Value>>,
    suspended: Option<bool>,
}

async fn set_org(
    Verified(operator): Verified,
    Path(name): Path<String>,
    Body(body): Body<Change>,
) -> Result<Json<OrgDetails>, Problem> {
    let (org, mut quotas) = (org(&name)?, BTreeMap::new());
    for (name, given) in body.quotas.unwrap_or_default() {
        let quota = parse_quota(&name).map_err(|rule| Problem::field("quotas", rule))?;
        let limit = match given {
            Value::Null => Ok(None),
            Value::String(text) => parse_limit(quota, &text).map(Some),
            other => parse_limit(quota, &other.to_string()).map(Some),
        };
        let limit = limit.map_err(|rule| Problem::field(&format!("quotas.{name}"), rule))?;
        quotas.insert(quota, limit);
    }
    let suspended = body.suspended;
    // A task of its own, so that a caller who leaves does not leave an org half resumed.
    let setting = tokio::spawn(async move {
        operator.set(&org, OrgChange { quotas, suspended }).await?;
        operator.show(&org).await
    });
    let stopping = |_| unavailable("the server is stopping");
    Ok(Json(setting.await.map_err(stopping)??))
}

async fn reload(
    _: Verified,
    State(server): State<Arc<dyn Server>>,
) -> Result<Json<Reloaded>, Problem> {
    let refuse = |cause| Problem::new(StatusCode::CONFLICT, "invalid_settings", cause);
    server.reload().await.map(Json).map_err(refuse)
}
