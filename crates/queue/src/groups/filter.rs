//! Which of a topic's messages a group gets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result};

/// As JSON. It lies in the topic's record, and is applied to every message.
const MAX_BYTES: usize = 2048;

/// Lets a message through if each of the names is a header of it with one of that name's values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = QueueFilter)]
#[non_exhaustive]
pub struct MessageFilter {
    /// A value that ends in `*` stands for any that starts with the rest. Case matters.
    pub headers: BTreeMap<String, Vec<String>>,
}

impl MessageFilter {
    pub(crate) fn check(&self) -> Result<()> {
        let size = serde_json::to_vec(self)?.len();
        if size > MAX_BYTES {
            return Err(Error::invalid(format!(
                "filter is too large: {size} bytes as JSON, and the most is {MAX_BYTES}"
            )));
        }
        match self.headers.iter().find(|(_, values)| values.is_empty()) {
            Some((name, _)) => Err(Error::invalid(format!(
                "filter gives the header {name:?} no value, so nothing could match"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn matches(&self, headers: &BTreeMap<String, String>) -> bool {
        let fits = |value: &str, pattern: &str| match pattern.strip_suffix('*') {
            Some(start) => value.starts_with(start),
            None => value == pattern,
        };
        self.headers.iter().all(|(name, patterns)| {
            let value = headers.get(name);
            value.is_some_and(|value| patterns.iter().any(|pattern| fits(value, pattern)))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_name_must_have_one_of_its_values() {
        let filter = json!({"headers": {"type": ["order.*", "a*b"], "region": ["*"]}});
        let filter: MessageFilter = from_value(filter).expect("a filter");
        for (headers, is_match) in [
            (json!({"type": "order.paid", "region": "", "x": "y"}), true),
            (json!({"type": "a*b", "region": "eu"}), true),
            (json!({"type": "axb", "region": "eu"}), false),
            (json!({"type": "order", "region": "eu"}), false),
            (json!({"Type": "order.paid", "region": "eu"}), false),
            (json!({"type": "order.paid"}), false),
        ] {
            let headers = from_value(headers).expect("headers");
            assert_eq!(filter.matches(&headers), is_match, "{headers:?}");
        }
    }
}
