//! JSON Lines as editors and shells save them: UTF-8, or UTF-16 with a byte-order mark, with any
//! line ending, blank lines, and perhaps no ending on the last.
//!
//! Bytes are fed in as they arrive, and the lines do not depend on where the pieces were cut.

use anyhow::{anyhow, bail};
use serde_json::value::RawValue;

use super::arguments::MAX_INPUT_BYTES;
use crate::text::TextDecoder;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Line {
    /// From 1, as an editor counts: blank lines included.
    pub(super) number: usize,
    /// Or why it cannot be read.
    pub(super) text: Result<String, &'static str>,
}

#[derive(Default)]
pub(super) struct Splitter {
    decoder: TextDecoder,
    unfinished: String,
    follows_carriage_return: bool,
    lines_ended: usize,
}

impl Splitter {
    /// The lines that `bytes` completes. An empty piece is the end of the input, and so is a line
    /// that cannot be read.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<Line> {
        let (mut text, mut lines) = (String::new(), Vec::new());
        let decoded = self.decoder.decode(bytes, bytes.is_empty(), &mut text);
        for character in text.chars() {
            match character {
                '\n' if self.follows_carriage_return => {}
                '\n' | '\r' => lines.extend(self.end_line()),
                _ => self.unfinished.push(character),
            }
            self.follows_carriage_return = character == '\r';
        }
        if let Err(reason) = decoded {
            let (number, text) = (self.lines_ended + 1, Err(reason));
            lines.push(Line { number, text });
        } else if bytes.is_empty() || self.unfinished.len() > MAX_INPUT_BYTES {
            lines.extend(self.end_line());
        }
        lines
    }

    fn end_line(&mut self) -> Option<Line> {
        self.lines_ended += 1;
        let line = std::mem::take(&mut self.unfinished);
        let text = match line.len() {
            // Files that were joined with `cat` leave a byte-order mark at the start of any line.
            ..=MAX_INPUT_BYTES => Ok(line.trim_start_matches('\u{feff}').to_owned()),
            _ => Err("longer than 16 MiB"),
        };
        let is_blank = text.as_ref().is_ok_and(|text| text.trim().is_empty());
        let number = self.lines_ended;
        (!is_blank).then_some(Line { number, text })
    }
}

/// One JSON value, as its own bytes. `text` begins on line `number` of the input.
pub(super) fn parse(text: &str, number: usize) -> anyhow::Result<Box<RawValue>> {
    serde_json::from_str(text).map_err(|error| {
        let report = error.to_string();
        let reason = report
            .rsplit_once(" at line ")
            .map_or(&*report, |(reason, _)| reason);
        let (line, column) = (number + error.line().saturating_sub(1), error.column());
        anyhow!("line {line}: not JSON: {reason} at column {column}")
    })
}

/// Whether the line begins a JSON value that goes on in the next.
pub(super) fn is_unfinished(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_err_and(|error| error.is_eof())
}

/// One JSON value that is written over several lines.
pub(super) struct Document {
    text: String,
    first_line: usize,
    last_line: usize,
}

impl Document {
    pub(super) fn new(text: String, number: usize) -> Self {
        Self {
            text,
            first_line: number,
            last_line: number,
        }
    }

    pub(super) fn push(&mut self, text: &str, number: usize) -> anyhow::Result<()> {
        let breaks = number - self.last_line;
        if self.text.len() + breaks + text.len() > MAX_INPUT_BYTES {
            bail!(
                "line {}: the JSON value that begins here does not end within 16 MiB",
                self.first_line
            );
        }
        self.text.extend([&"\n".repeat(breaks), text]);
        self.last_line = number;
        Ok(())
    }

    /// Its first line's number, and the value.
    pub(super) fn finish(self) -> anyhow::Result<(usize, Box<RawValue>)> {
        let first = self.first_line;
        let value = parse(&self.text, first).map_err(|error| {
            error.context(format!(
                "line {first} is unfinished, and so was read with the rest"
            ))
        })?;
        Ok((first, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(bytes: &[u8], piece: usize) -> Vec<(usize, Result<String, &'static str>)> {
        let mut splitter = Splitter::default();
        let pieces = bytes.chunks(piece).chain([&[][..]]);
        let lines = pieces.flat_map(|piece| splitter.feed(piece));
        lines.map(|line| (line.number, line.text)).collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_lines_however_it_is_cut() {
        // In UTF-16, U+0A0D is a carriage return's byte beside a line feed's.
        let expected =
            [(1, "1"), (3, "\"\u{a0d}😀\""), (5, "{}")].map(|(n, text)| (n, Ok(text.to_owned())));
        for ending in ["\n", "\r\n", "\r"] {
            for last in ["", "\n", "\n\n"] {
                let text = format!("1\n\n\"\u{a0d}😀\"\n \t\n{{}}{last}").replace('\n', ending);
                let marked = format!("\u{feff}{text}");
                let wide =
                    |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
                let forms: [Vec<u8>; 4] = [
                    text.into(),
                    marked.clone().into(),
                    wide(u16::to_le_bytes),
                    wide(u16::to_be_bytes),
                ];
                for (form, piece) in forms
                    .iter()
                    .flat_map(|form| [1, 2, 3, 100].map(|n| (form, n)))
                {
                    assert_eq!(
                        split(form, piece),
                        expected,
                        "{form:?} in pieces of {piece}"
                    );
                }
            }
        }
    }

    #[test]
    fn invalid_bytes_are_refused_and_not_replaced() {
        assert!(split(b"1\n\"caf\xe9\"\n", 4)[1].1.is_err());
        assert!(split(b"\xff\xfe1\x002", 4)[0].1.is_err());
        assert!(split(b"\xff\xfe\x00\xd8", 4)[0].1.is_err());
        assert_eq!(split(b"", 1), []);
    }

    #[test]
    fn an_invalid_byte_is_reported_on_its_own_line_after_the_lines_before_it() {
        let utf16 = b"\xff\xfe1\0\n\0\n\0\0\xd8\n\0";
        for (bytes, reason) in [
            (&b"1\n\n\xe9\n"[..], "not UTF-8"),
            (utf16, "not valid UTF-16"),
        ] {
            for piece in [1, 100] {
                let lines = split(bytes, piece);
                assert_eq!((&lines[0], lines[1].0), (&(1, Ok("1".to_owned())), 3));
                assert!(lines[1].1.as_ref().unwrap_err().starts_with(reason));
            }
        }
    }

    #[test]
    fn a_short_first_line_does_not_wait_for_more_input() {
        assert_eq!(Splitter::default().feed(b"1\n").len(), 1);
    }
}
