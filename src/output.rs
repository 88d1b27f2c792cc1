//! What the client commands and the operator's `org` commands print.
//!
//! Invariant: no control character is written to a terminal. Escaping them does not change the
//! meaning of JSON, so JSON is escaped wherever it goes.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal as _, Write as _};
use std::path::Path;

use anyhow::Context as _;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints the server's answer, or a sentence in its place.
    pub(crate) fn answer(
        self,
        answer: &impl Serialize,
        sentence: impl Display,
    ) -> anyhow::Result<()> {
        match self {
            Self::Json => json(answer),
            Self::Text => line(sentence),
        }
    }

    pub(crate) fn deleted(self, kind: &str, name: &str) -> anyhow::Result<()> {
        let answer = serde_json::json!({"ok": true});
        self.answer(&answer, format_args!("Deleted the {kind} {name}"))
    }

    /// Prints the answer, or its text `field` alone: to a file or a pipe, exactly.
    pub(crate) fn content(self, answer: &serde_json::Value, field: &str) -> anyhow::Result<()> {
        let text = answer[field].as_str().unwrap_or_default();
        match self {
            Self::Json => json(answer),
            Self::Text if !io::stdout().is_terminal() => write(text),
            Self::Text => {
                let cells = |line: &str| line.split('\t').map(escape).collect::<Vec<_>>();
                text.lines()
                    .try_for_each(|line| write(&(cells(line).join("\t") + "\n")))
            }
        }
    }
}

pub(crate) fn json(value: &impl Serialize) -> anyhow::Result<()> {
    line(on_one_line(&serde_json::to_string(value)?))
}

/// Valid JSON holds these only between its tokens.
pub(crate) fn on_one_line(json: &str) -> String {
    json.replace(['\n', '\r', '\t'], " ")
}

pub(crate) fn line(text: impl Display) -> anyhow::Result<()> {
    write(&(escape(&text.to_string()) + "\n"))
}

/// A message for the user, on stderr.
pub(crate) fn note(text: impl Display) {
    let line = escape(&text.to_string()) + "\n";
    io::stderr().write_all(line.as_bytes()).ok();
}

/// Writes and flushes text that is already escaped.
pub(crate) fn write(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(text.as_bytes());
    written
        .and_then(|()| stdout.flush())
        .context("cannot print")
}

/// Escapes control characters, and those that reorder or break a line, as JSON does.
pub(crate) fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character {
            '\n' => safe.push_str("\\n"),
            '\r' => safe.push_str("\\r"),
            '\t' => safe.push_str("\\t"),
            _ if character.is_control() || reorders => {
                write!(safe, "\\u{:04x}", u32::from(character)).ok();
            }
            _ => safe.push(character),
        }
    }
    safe
}

/// `1 message`, `2 messages`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A path as one word of a command that is printed to be pasted.
pub(crate) fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    if text.chars().all(is_plain) {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_leaves_the_meaning_of_json_alone() {
        let every_character: String = ('\0'..='\u{2100}').collect();
        let pretty = serde_json::to_string_pretty(&[&every_character]).unwrap();
        let printed = escape(&on_one_line(&pretty));
        assert!(!printed.contains(|c: char| c.is_control() || c == '\u{202e}'));
        let read: [String; 1] = serde_json::from_str(&printed).unwrap();
        assert_eq!(read, [every_character]);
    }
}
