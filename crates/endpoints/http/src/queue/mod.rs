//! `/v1/queue`, OpenWOP discovery and the conformance seam.
//!
//! Unlike the other surfaces this one refuses an unknown field, so that a misspelt `delayMs` does
//! not pass in silence. `tests/product/queue` covers it.

mod deliveries;
mod discovery;
mod failures;
mod input;
mod messages;
mod reading;
mod schedules;
mod seam;
mod topics;
mod triggers;

use utoipa_axum::router::OpenApiRouter;

use crate::http::Api;

pub(crate) fn routes(conformance_seam: bool) -> OpenApiRouter<Api> {
    let routes = OpenApiRouter::new()
        .merge(messages::routes())
        .merge(failures::routes())
        .merge(topics::routes())
        .merge(triggers::routes())
        .merge(schedules::routes())
        .merge(reading::routes())
        .merge(discovery::routes());
    match conformance_seam {
        true => routes.merge(seam::routes()),
        false => routes,
    }
}
