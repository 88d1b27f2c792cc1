//! `/openapi.json`: what the handlers declare, plus what is true of all of them.

use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, get};
use bytes::Bytes;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, RefOr, Response};
use utoipa::{PartialSchema, ToSchema};

use super::problem::MEDIA_TYPE;
use super::{Api, Problem};

const SCHEME: &str = "token";
const COMMON_REFUSALS: [(&str, &str); 6] = [
    ("400", "Bad input, or something that the bus refuses."),
    ("401", "No valid token."),
    ("403", "The token may not do this."),
    ("429", "The org is over a quota or a rate."),
    ("503", "The bus is unreachable or has no room left."),
    ("default", "Any other refusal."),
];

pub(crate) fn serve(declared: OpenApi) -> MethodRouter<Api> {
    let document = complete(declared).to_json();
    let document = Bytes::from(document.expect("the document has only string keys"));
    get(async move || ([(CONTENT_TYPE, "application/json")], document))
}

fn complete(mut document: OpenApi) -> OpenApi {
    document.info = Info::new("buslane", env!("CARGO_PKG_VERSION"));
    document.info.description = Some("A multi-tenant message bus. The token names the org.".into());
    let components = document.components.get_or_insert_default();
    components
        .schemas
        .insert(Problem::name().into(), Problem::schema());
    let bearer = Http::builder()
        .scheme(HttpAuthScheme::Bearer)
        .bearer_format("JWT");
    components.add_security_scheme(SCHEME, SecurityScheme::Http(bearer.build()));
    for path in document.paths.paths.values_mut() {
        let operations = [
            &mut path.get,
            &mut path.post,
            &mut path.put,
            &mut path.delete,
        ];
        operations
            .into_iter()
            .flatten()
            .for_each(complete_operation);
    }
    document
}

/// An operation needs a token unless it declares `security(())`.
fn complete_operation(operation: &mut Operation) {
    let responses = &mut operation.responses.responses;
    if operation.security.is_none() {
        operation.security = Some(vec![SecurityRequirement::new(SCHEME, [""; 0])]);
        for (status, meaning) in COMMON_REFUSALS {
            let response = responses.entry(status.into());
            response.or_insert_with(|| Response::new(meaning).into());
        }
    }
    for (status, response) in responses {
        if let (false, RefOr::T(response)) = (status.starts_with('2'), response) {
            let problem = Content::new(Some(Ref::from_schema_name(Problem::name())));
            response.content = [(MEDIA_TYPE.into(), problem.into())].into();
        }
    }
}
