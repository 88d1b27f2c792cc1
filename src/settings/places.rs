//! Gives a line of the configuration file to a mistake that shows only when a setting is used.
//!
//! The code that uses a setting does not know where it came from, but its error names it: as
//! `--bus-token` or `max_disk`, or after `issuer "NAME": ` or `backends.NAME: ` as a key of that
//! table. `tests/product/serve/settings.rs` holds those errors to this.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Error;
use toml::Spanned;
use toml::de::DeValue;

use super::located::line;

/// Each place is an offset into `text`.
#[derive(Default)]
pub(crate) struct Places {
    path: PathBuf,
    text: String,
    settings: HashMap<String, usize>,
    tables: Vec<Table>,
}

struct Table {
    /// How its errors begin.
    label: String,
    start: usize,
    keys: HashMap<String, usize>,
}

impl Places {
    pub(super) fn set_file(&mut self, path: &Path, text: String) {
        (self.path, self.text) = (path.to_owned(), text);
    }

    pub(super) fn add_setting(&mut self, id: &str, offset: usize) {
        self.settings.insert(id.to_owned(), offset);
    }

    /// For a setting whose value in the file is not the one in use.
    pub(super) fn remove_setting(&mut self, id: &str) {
        self.settings.remove(id);
    }

    pub(super) fn add_issuers(&mut self, section: &DeValue<'_>) {
        for table in section.as_array().into_iter().flat_map(|list| list.iter()) {
            let name = (table.get_ref().as_table()).and_then(|keys| keys.get("issuer"));
            if let Some(name) = name.and_then(|name| name.get_ref().as_str()) {
                self.add_table(format!("issuer {name:?}: "), table.span().start, table);
            }
        }
    }

    pub(super) fn add_backends(&mut self, section: &DeValue<'_>) {
        for (name, table) in section.as_table().into_iter().flatten() {
            let label = format!("backends.{}: ", name.get_ref());
            self.add_table(label, name.span().start, table);
        }
    }

    fn add_table(&mut self, label: String, start: usize, table: &Spanned<DeValue<'_>>) {
        let keys = (table.get_ref().as_table().into_iter().flatten())
            .map(|(key, _)| (key.get_ref().to_string(), key.span().start))
            .collect();
        self.tables.push(Table { label, start, keys });
    }

    /// Puts the file and the lines before an error that names something set there.
    pub(crate) fn locate(&self, error: Error) -> Error {
        let message = format!("{error:#}");
        let in_tables = self.tables.iter().filter_map(|table| table.place(&message));
        let mut offsets = Vec::from_iter(in_tables);
        if offsets.is_empty() {
            offsets.extend(words(&message).filter_map(|word| self.setting(word)));
        }
        if offsets.is_empty() {
            return error;
        }
        offsets.sort_unstable();
        let mut lines = Vec::from_iter(offsets.into_iter().map(|at| line(&self.text, at)));
        lines.dedup();
        error.context(format!("{}: {}", self.path.display(), lines.join(", ")))
    }

    /// A bare `port` or `host` is only a word of the sentence.
    fn setting(&self, word: &str) -> Option<usize> {
        let name = (word.strip_prefix("--")).or(word.contains('_').then_some(word))?;
        self.settings.get(&name.replace('-', "_")).copied()
    }
}

impl Table {
    /// If `message` is about this table: the first key that it names, or else the table's start.
    fn place(&self, message: &str) -> Option<usize> {
        let problem = message.strip_prefix(&self.label)?;
        let key = words(problem).find_map(|word| self.keys.get(word).copied());
        Some(key.unwrap_or(self.start))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && !matches!(letter, '_' | '-'))
}
