//! `/v1/queue`, OpenWOP discovery and the conformance seam: a thin layer on `buslane_queue`.
//!
//! Unlike the other surfaces this one refuses an unknown field, so that a misspelt `delayMs` does
//! not pass in silence. `tests/product/queue` covers it.

mod admission;
mod discovery;
mod input;
mod messages;
mod reading;
mod seam;
mod topics;
mod triggers;

use axum::http::StatusCode;
use buslane_queue::Error;
use utoipa_axum::router::OpenApiRouter;

pub(crate) use self::admission::gate_inbound;
use crate::http::Problem;
use crate::{Api, Options};

pub(crate) fn routes(options: &Options) -> OpenApiRouter<Api> {
    let routes = OpenApiRouter::new()
        .merge(messages::routes())
        .merge(topics::routes())
        .merge(triggers::routes())
        .merge(reading::routes())
        .merge(discovery::routes());
    match options.conformance_seam {
        true => routes.merge(seam::routes()),
        false => routes,
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status =
            StatusCode::from_u16(error.status()).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
        let code = error.code();
        match error {
            // That conversion logs the broker's own words.
            Error::Bus(cause) => Self::new(status, code, Self::from(cause).detail),
            other => Self::new(status, code, other.to_string()),
        }
    }
}
