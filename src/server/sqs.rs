//! The SQS endpoint on the API's listener, counted with the API's requests.

use std::convert::Infallible;
use std::time::Instant;

use axum::body::Body;
use axum::response::Response;
use buslane_api::Metrics;
use hyper::Request;

pub(super) struct SqsPort {
    pub(super) endpoint: buslane_sqs::Endpoint,
    pub(super) metrics: Metrics,
}

impl SqsPort {
    pub(super) async fn answer(&self, request: Request<Body>) -> Result<Response, Infallible> {
        let (began, method) = (Instant::now(), request.method().clone());
        let (route, response) = self.endpoint.answer(request).await;
        (self.metrics).record(&method, route, response.status(), began.elapsed());
        Ok(response.map(Body::from))
    }
}
