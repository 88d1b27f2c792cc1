//! A mistake in the configuration file, with its place.

use std::fmt::Display;

use toml::Spanned;

pub(super) struct Located {
    offset: usize,
    message: String,
}

pub(super) fn at<T>(place: &Spanned<T>, message: impl Display) -> Located {
    Located {
        offset: place.span().start,
        message: message.to_string(),
    }
}

impl Located {
    /// Gives the line's number but never quotes the line, which may hold a secret.
    pub(super) fn describe(&self, text: &str) -> String {
        format!("{}: {}", line(text, self.offset), self.message)
    }
}

pub(super) fn line(text: &str, offset: usize) -> String {
    let breaks = text.bytes().take(offset).filter(|&byte| byte == b'\n');
    format!("line {}", breaks.count() + 1)
}

impl From<toml::de::Error> for Located {
    fn from(error: toml::de::Error) -> Self {
        Self {
            offset: error.span().map_or(0, |span| span.start),
            message: error.message().to_owned(),
        }
    }
}
