//! `/v1/token`: the caller's own token, and a narrower one from it.

use axum::Json;
use axum::http::header::{CACHE_CONTROL, HeaderName};
use buslane_bus::wire::Timestamp;
use buslane_gateway::identity::{Access, Prefix, Scope, TokenId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::need::Mint;
use crate::http::{Api, Body, Problem, Query, Tenant, duration};

type Uncached<T> = ([(HeaderName, &'static str); 1], Json<T>);

pub(crate) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(describe_token, mint_token))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct OwnToken {
    org: String,
    /// As the token names them. `admin` includes all others, and `consume` includes `read`.
    scopes: Vec<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, nullable = false)]
    prefix: Option<Prefix>,
    #[schema(format = DateTime)]
    expires_at: String,
}

/// Describe the caller's own token.
#[utoipa::path(
    get, path = "/v1/token", tag = "identity",
    responses((status = 200, body = OwnToken, description = "What it says.")),
)]
async fn describe_token(tenant: Tenant<Mint>) -> Result<Uncached<OwnToken>, Problem> {
    let principal = tenant.describe_token()?;
    let since_epoch = principal.expires_at().duration_since(std::time::UNIX_EPOCH);
    let nanoseconds = i64::try_from(since_epoch.unwrap_or_default().as_nanos());
    let token = OwnToken {
        org: principal.org().to_string(),
        scopes: principal.access().scopes().to_vec(),
        prefix: principal.access().prefix.clone(),
        expires_at: Timestamp::from_unix_nanoseconds(nanoseconds.unwrap_or(i64::MAX)).to_string(),
    };
    Ok(([(CACHE_CONTROL, "no-store")], Json(token)))
}

/// What is absent stays as it is in the caller's token, so an unknown field is refused.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TokenRequest {
    /// What the new token may do.
    #[serde(alias = "scope")]
    scopes: Option<Vec<Scope>>,
    /// What the names of its subjects, topics, streams and buckets must start with.
    #[schema(value_type = Option<String>, example = "orders")]
    prefix: Option<Prefix>,
    /// How long it lives, such as `15m` or `7d`. It ends with the caller's token at the latest.
    #[schema(example = "15m")]
    ttl: Option<String>,
    format: Option<Format>,
}

/// `jwt`, the default, is a bearer token. `aws` is a key pair for SQS clients.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = TokenFormat)]
enum Format {
    Jwt,
    Aws,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Token {
    /// Absent with the `aws` format, which has the next three instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    access_key_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    secret_access_key: Option<String>,
    /// What the pair's owner should know about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    warnings: Option<Vec<&'static str>>,
    /// What `buslane token revoke` takes in place of the token. It is no secret.
    id: String,
    #[schema(format = DateTime)]
    expires_at: String,
    scopes: Vec<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, nullable = false)]
    prefix: Option<Prefix>,
}

impl Token {
    /// With no credential yet.
    fn new(id: &TokenId, expires_at: u64, access: Access) -> Self {
        let nanoseconds = i64::try_from(u128::from(expires_at) * 1_000_000_000);
        Self {
            token: None,
            access_key_id: None,
            secret_access_key: None,
            warnings: None,
            id: id.to_string(),
            expires_at: Timestamp::from_unix_nanoseconds(nanoseconds.unwrap_or(i64::MAX))
                .to_string(),
            scopes: access.scopes().to_vec(),
            prefix: access.prefix,
        }
    }
}

/// Mint a token, or a key pair, that is no wider and no longer-lived than the caller's.
///
/// Revoking the caller's token revokes it too.
#[utoipa::path(
    post, path = "/v1/token", tag = "identity", request_body = Option<TokenRequest>,
    responses((status = 200, body = Token, description = "The new token.")),
)]
async fn mint_token(
    tenant: Tenant<Mint>,
    query: Query,
    Body(TokenRequest {
        scopes,
        prefix,
        ttl,
        format,
    }): Body<TokenRequest>,
) -> Result<Uncached<Token>, Problem> {
    if let Some(name) = query.mentioning(&["scope", "perm", "prefix", "ttl", "expir"]) {
        let rule = "a query narrows nothing; give scopes, prefix and ttl in the JSON body";
        return Err(Problem::field(name, rule));
    }
    let lifetime = ttl.map(|text| duration::parse("ttl", Some(&text)));
    let lifetime = lifetime.transpose()?.map(|length| length.to_duration());
    let mut asked = Access::default();
    (asked.scopes, asked.prefix) = (scopes, prefix);
    let token = if format == Some(Format::Aws) {
        let pair = tenant.mint_key_pair(asked, lifetime)?;
        Token {
            warnings: Some(pair.warnings()),
            access_key_id: Some(pair.access_key_id),
            secret_access_key: Some(pair.secret_access_key),
            ..Token::new(&pair.id, pair.expires_at, pair.access)
        }
    } else {
        let minted = tenant.mint_token(asked, lifetime)?;
        Token {
            token: Some(minted.token),
            ..Token::new(&minted.id, minted.expires_at, minted.access)
        }
    };
    Ok(([(CACHE_CONTROL, "no-store")], Json(token)))
}
