//! What the surfaces have in common: the caller, the input, the refusals and the span.

mod body;
pub(crate) mod cors;
mod depth;
pub(crate) mod duration;
mod extract;
mod fields;
pub(crate) mod observe;
pub(crate) mod openapi;
mod problem;
mod tenant;
mod unknown;

use serde::Serialize;
use utoipa::ToSchema;

pub(crate) use self::body::{BatchBody, Body, ExtensibleBody, parse};
pub(crate) use self::extract::{PageQuery, Path, Query};
pub(crate) use self::problem::Problem;
pub(crate) use self::tenant::{Api, Endpoint, EventReader, Tenant, bearer, need};
pub(crate) use self::unknown::Extensible;

/// Bytes as the text that a JSON answer carries. What is not UTF-8 becomes U+FFFD.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Says that a surface is mounted.
#[derive(Serialize, ToSchema)]
pub(crate) struct ServiceHealth {
    service: &'static str,
    status: &'static str,
}

impl ServiceHealth {
    pub(crate) fn of(service: &'static str) -> Self {
        let status = "ok";
        Self { service, status }
    }
}
