//! Settings whose value is one of a few words.

use crate::http::Problem;

pub(super) fn non_empty(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.is_empty())
}

/// The words of a setting. The first is its default.
pub(super) struct Words<T: 'static>(pub(super) &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Words<T> {
    pub(super) fn parse(&self, field: &str, text: Option<&str>) -> Result<T, Problem> {
        let wanted = |(word, _): &&(&str, T)| non_empty(text).is_none_or(|text| text == *word);
        self.0
            .iter()
            .find(wanted)
            .map(|(_, value)| *value)
            .ok_or_else(|| {
                let words: Vec<_> = self.0.iter().map(|(word, _)| *word).collect();
                Problem::field(field, format_args!("one of {}", words.join(", ")))
            })
    }

    pub(super) fn show(&self, value: T) -> &'static str {
        let found = self.0.iter().find(|(_, known)| *known == value);
        found.map_or("", |(word, _)| word)
    }
}
