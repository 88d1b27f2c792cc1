//! The path and the query, each refused as a [`Problem`].

use std::collections::HashMap;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::Uri;
use axum::http::request::Parts;
use buslane_gateway::Paging;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::Problem;
use super::unknown::check_spelling;

/// The path's variable segments, each percent-decoded once.
pub(crate) struct Path<T>(pub(crate) T);

impl<T: DeserializeOwned + Send, State: Send + Sync> FromRequestParts<State> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &State) -> Result<Self, Problem> {
        match axum::extract::Path::from_request_parts(parts, state).await {
            Ok(axum::extract::Path(segments)) => Ok(Self(segments)),
            Err(rejection) => Err(Problem::bad_request(rejection.body_text())),
        }
    }
}

/// The query. An empty value, and a number that does not parse, count as absent.
pub(crate) struct Query(HashMap<String, String>);

impl Query {
    pub(super) fn parse(uri: &Uri) -> Result<Self, Problem> {
        match axum::extract::Query::try_from_uri(uri) {
            Ok(axum::extract::Query(values)) => Ok(Self(values)),
            Err(rejection) => Err(Problem::bad_request(rejection.body_text())),
        }
    }

    /// Of every parameter, with a value or without.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// A parameter with one of these words in its name, in any case.
    pub(crate) fn mentioning(&self, words: &[&str]) -> Option<&str> {
        let mentions = |name: &&str| words.iter().any(|word| name.to_lowercase().contains(word));
        self.names().filter(mentions).min()
    }

    /// Refuses a misspelling of one of the route's parameters.
    pub(crate) fn check_spelling(&self, known: &[&str]) -> Result<(), Problem> {
        (self.0.keys()).try_for_each(|given| check_spelling(given, known.iter().copied()))
    }

    /// A parameter as it was given, even if it is empty.
    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn switch(&self, name: &str) -> Result<bool, Problem> {
        match self.text(name) {
            None | Some("false") => Ok(false),
            Some("true") => Ok(true),
            Some(_) => Err(Problem::field(name, "expected true or false")),
        }
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name).map(String::as_str);
        value.filter(|value| !value.is_empty())
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    pub(crate) fn limit(&self) -> usize {
        self.number("limit").unwrap_or(0)
    }

    pub(crate) fn paging(&self) -> Result<Paging, Problem> {
        self.check_spelling(&["offset", "limit"])?;
        Ok(Paging::new(
            self.number("offset").unwrap_or(0),
            self.limit(),
        ))
    }
}

impl<State: Sync> FromRequestParts<State> for Query {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &State) -> Result<Self, Problem> {
        Self::parse(&parts.uri)
    }
}

/// One page of a list.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes the query")]
pub(crate) struct PageQuery {
    /// The most entries. Outside 1 to 1000 it means 100.
    #[param(value_type = Option<i64>)]
    limit: usize,
    /// How many entries to skip.
    #[param(value_type = Option<i64>)]
    offset: usize,
}
