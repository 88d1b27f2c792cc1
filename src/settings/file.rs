//! The configuration file. Every key is either understood or an error.
//!
//! Errors give a line number but never quote the line, which may hold a secret.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read as _;
use std::path::Path;

use anyhow::{Context as _, anyhow, bail, ensure};
use buslane_api::identity::IssuerConfig;
use clap::{Arg, ArgAction};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::quotas::QuotaSettings;
use super::targets::TriggerTargets;
use crate::text::TextDecoder;

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

/// The parts of the file that have no flag.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Sections {
    pub(crate) issuers: Vec<IssuerConfig>,
    pub(crate) quotas: QuotaSettings,
    pub(crate) trigger_targets: Vec<TriggerTargets>,
    pub(crate) backends: BTreeMap<String, buslane_connectors::Settings>,
}

impl Sections {
    const KEYS: &[&str] = &["backends", "issuers", "quotas", "trigger_targets"];
}

#[derive(Default)]
pub(super) struct ConfigFile {
    /// By setting, as they would be written after its flag.
    pub(super) values: HashMap<String, Vec<OsString>>,
    pub(super) sections: Sections,
}

impl ConfigFile {
    pub(super) fn read(path: &Path, settings: &[&Arg]) -> anyhow::Result<Self> {
        let text = read_text(path)?;
        Self::parse(&text, settings).with_context(|| path.display().to_string())
    }

    fn parse(text: &str, settings: &[&Arg]) -> anyhow::Result<Self> {
        let line = |offset: usize| {
            let breaks = text.bytes().take(offset).filter(|&byte| byte == b'\n');
            format!("line {}", breaks.count() + 1)
        };
        let located = |error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            anyhow!("{}: {}", line(offset), error.message())
        };
        let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(located)?;
        let mut file = Self {
            values: HashMap::new(),
            sections: toml::from_str(text).map_err(located)?,
        };
        for (key, value) in entries {
            if !Sections::KEYS.contains(&key.get_ref().as_str()) {
                let added = file.add(key.get_ref(), value, settings);
                added.with_context(|| line(key.span().start))?;
            }
        }
        Ok(file)
    }

    /// A key may keep the dashes of its flag.
    fn add(&mut self, key: &str, value: Value, settings: &[&Arg]) -> anyhow::Result<()> {
        let id = key.replace('-', "_");
        let Some(setting) = settings.iter().find(|arg| arg.get_id() == &id) else {
            bail!("unknown key {key:?}; the keys are the flags in `buslane serve --help`");
        };
        let items = match (value, setting.get_action()) {
            (Value::Array(items), ArgAction::Append) => items,
            (single, _) => vec![single],
        };
        let mut values = Vec::new();
        for item in items {
            values.push(OsString::from(match item {
                Value::String(text) => text,
                Value::Integer(number) => number.to_string(),
                Value::Boolean(switch) => switch.to_string(),
                other => bail!("{key} cannot be of type {}", other.type_str()),
            }));
        }
        super::check(setting, &values)?;
        ensure!(
            self.values.insert(id, values).is_none(),
            "{key} is set twice"
        );
        Ok(())
    }
}

/// Reads a small text file as editors save it, with any kind of line ending.
pub(crate) fn read_text(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let (mut bytes, mut text) = (Vec::new(), String::new());
        let mut file = File::open(path)?.take(MAX_FILE_BYTES + 1);
        file.read_to_end(&mut bytes)?;
        ensure!(file.limit() > 0, "it is larger than 16 MiB");
        let decoded = TextDecoder::default().decode(&bytes, true, &mut text);
        ensure!(decoded.is_ok(), "it is not UTF-8 text");
        Ok(text)
    };
    let text = read().with_context(|| format!("cannot read {}", path.display()))?;
    // Converting a file can double its byte-order mark, which must not become part of a secret.
    let text = text.trim_start_matches('\u{feff}');
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
