//! Arguments that several commands take.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal as _, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, ensure};
use serde_json::{Value, json};

use super::failure::UsageError;
use crate::settings::units;

/// The server takes no larger request.
pub(super) const MAX_INPUT_BYTES: usize = 16 << 20;

/// A duration, or `0`.
pub(super) fn milliseconds(text: &str) -> Result<u64, &'static str> {
    if matches!(text, "0" | "0ms" | "0s") {
        return Ok(0);
    }
    u64::try_from(units::duration(text)?.as_millis()).map_err(|_| "that is too long")
}

/// A size, or `0`.
pub(super) fn size(text: &str) -> Result<u64, &'static str> {
    if text == "0" {
        Ok(0)
    } else {
        units::size(text)
    }
}

#[derive(clap::Args)]
pub(super) struct Headers {
    /// A header; repeatable
    #[arg(short = 'H', long, value_name = "NAME:VALUE", value_parser = header)]
    header: Vec<(String, String)>,
}

impl Headers {
    pub(super) fn to_map(&self) -> anyhow::Result<Option<BTreeMap<&str, &str>>> {
        let mut map = BTreeMap::new();
        for (name, value) in &self.header {
            if map.insert(name.as_str(), value.as_str()).is_some() {
                return Err(UsageError(format!("the header {name} is given twice")).into());
            }
        }
        Ok(Some(map).filter(|map| !map.is_empty()))
    }
}

/// A header's name cannot contain `:` or `=`, so the first of them ends it.
fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once([':', '=']).ok_or("write NAME:VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

#[derive(clap::Args)]
pub(super) struct Filter {
    /// Take only messages with this header; a value may end in *. Repeat it for more names or values
    #[arg(long, value_name = "NAME:VALUE", value_parser = header)]
    filter: Vec<(String, String)>,
    /// Remove the filter
    #[arg(long, conflicts_with = "filter")]
    no_filter: bool,
}

impl Filter {
    /// Leaves `body` as it is unless one of the flags is given.
    pub(super) fn add_to(&self, body: &mut Value) {
        let mut headers: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, value) in &self.filter {
            headers.entry(name).or_default().push(value);
        }
        if self.no_filter {
            body["filter"] = Value::Null;
        } else if !headers.is_empty() {
            body["filter"] = json!({"headers": headers});
        }
    }
}

/// Text that is sent exactly as it is given.
#[derive(clap::Args)]
pub(super) struct Content {
    /// The text; without it or --file, stdin is read
    #[arg(allow_negative_numbers = true)]
    text: Option<String>,
    /// Send this file's text
    #[arg(short, long, conflicts_with = "text")]
    file: Option<PathBuf>,
}

impl Content {
    /// `None` if nothing is given and stdin is a terminal.
    pub(super) fn read(self) -> anyhow::Result<Option<String>> {
        if self.file.is_none() && (self.text.is_some() || io::stdin().is_terminal()) {
            return Ok(self.text);
        }
        Input::open(self.file.as_deref())?.into_text().map(Some)
    }
}

/// A file, or stdin.
pub(super) struct Input {
    pub(super) name: String,
    pub(super) length: Option<u64>,
    pub(super) is_terminal: bool,
    pub(super) reader: Box<dyn Read + Send>,
}

impl Input {
    pub(super) fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path.filter(|path| path.as_os_str() != "-") else {
            // Where stdin is a file, this finds its length for the progress bar.
            let length = Self::length(Path::new("/dev/stdin"));
            let (name, reader) = ("stdin".to_owned(), Box::new(io::stdin()));
            return Ok(Self {
                name,
                length,
                is_terminal: io::stdin().is_terminal(),
                reader,
            });
        };
        let name = path.display().to_string();
        let reader = Box::new(File::open(path).with_context(|| format!("cannot read {name}"))?);
        let length = Self::length(path);
        Ok(Self {
            name,
            length,
            is_terminal: false,
            reader,
        })
    }

    pub(super) fn argument(text: &str) -> Self {
        Self {
            name: "the argument".to_owned(),
            length: Some(text.len() as u64),
            is_terminal: false,
            reader: Box::new(io::Cursor::new(text.to_owned())),
        }
    }

    fn length(path: &Path) -> Option<u64> {
        let metadata = path.metadata().ok()?;
        metadata.is_file().then_some(metadata.len())
    }

    pub(super) fn into_bytes(self) -> anyhow::Result<Vec<u8>> {
        let read = || {
            let mut bytes = Vec::new();
            (self.reader.take(MAX_INPUT_BYTES as u64 + 1)).read_to_end(&mut bytes)?;
            ensure!(bytes.len() <= MAX_INPUT_BYTES, "it is larger than 16 MiB");
            Ok(bytes)
        };
        read().with_context(|| format!("cannot read {}", self.name))
    }

    pub(super) fn into_text(self) -> anyhow::Result<String> {
        let name = self.name.clone();
        String::from_utf8(self.into_bytes()?).map_err(|_| {
            anyhow!("cannot read {name}: it is not UTF-8 text; send other bytes as base64")
        })
    }
}
