//! The configuration file. Every key is either understood or an error.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read as _;
use std::path::Path;

use anyhow::{Context as _, anyhow, ensure};
use buslane_api::Quotas;
use buslane_api::identity::IssuerConfig;
use buslane_queue::Allowance;
use clap::{Arg, ArgAction};
use serde::Deserialize;
use toml::de::{DeString, DeTable, DeValue, ValueDeserializer};
use toml::{Spanned, Value};

use super::located::{Located, at};
use super::places::Places;
use super::quotas::quotas;
use super::targets::TriggerTargets;
use crate::text::TextDecoder;

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

/// The parts of the file that have no flag.
#[derive(Default)]
pub(crate) struct Sections {
    pub(crate) issuers: Vec<IssuerConfig>,
    pub(crate) quotas: Quotas,
    pub(crate) trigger_targets: Vec<Allowance>,
    pub(crate) backends: BTreeMap<String, buslane_connectors::Settings>,
    /// Each setting of `serve`, and `backends`, in a form that differs when the value does.
    pub(crate) values: BTreeMap<String, Vec<OsString>>,
}

#[derive(Default)]
pub(super) struct ConfigFile {
    /// By setting, as they would be written after its flag.
    pub(super) values: HashMap<String, Vec<OsString>>,
    pub(super) sections: Sections,
    pub(super) places: Places,
}

impl ConfigFile {
    pub(super) fn read(path: &Path, settings: &[&Arg]) -> anyhow::Result<Self> {
        let text = read_text(path)?;
        let parsed = Self::parse(&text, settings);
        let mut file =
            parsed.map_err(|error| anyhow!("{}: {}", path.display(), error.describe(&text)))?;
        file.places.set_file(path, text);
        Ok(file)
    }

    fn parse(text: &str, settings: &[&Arg]) -> Result<Self, Located> {
        let mut file = Self::default();
        for (key, value) in DeTable::parse(text)?.into_inner() {
            let sections = &mut file.sections;
            match &**key.get_ref() {
                "backends" => {
                    file.places.add_backends(value.get_ref());
                    sections.backends = typed(value.clone())?;
                    let text = typed::<Value>(value)?.to_string();
                    sections.values.insert("backends".into(), vec![text.into()]);
                }
                "issuers" => {
                    file.places.add_issuers(value.get_ref());
                    sections.issuers = typed(value)?;
                }
                "quotas" => sections.quotas = quotas(&value)?,
                "trigger_targets" => {
                    for table in typed::<Vec<TriggerTargets>>(value)? {
                        sections.trigger_targets.extend(table.allowances()?);
                    }
                }
                _ => file.add(&key, value, settings)?,
            }
        }
        Ok(file)
    }

    /// A key may keep the dashes of its flag.
    fn add(
        &mut self,
        key: &Spanned<DeString<'_>>,
        value: Spanned<DeValue<'_>>,
        settings: &[&Arg],
    ) -> Result<(), Located> {
        let (name, id) = (key.get_ref(), key.get_ref().replace('-', "_"));
        let Some(setting) = settings.iter().find(|arg| arg.get_id() == &id) else {
            let rule = "the keys are the flags in `buslane serve --help`";
            return Err(at(key, format!("unknown key {name:?}; {rule}")));
        };
        let items: Vec<Spanned<Value>> = match (value.get_ref(), setting.get_action()) {
            (DeValue::Array(_), ArgAction::Append) => typed(value)?,
            _ => vec![typed(value)?],
        };
        let mut values = Vec::new();
        for item in &items {
            let text = OsString::from(match item.get_ref() {
                Value::String(text) => text.clone(),
                Value::Integer(number) => number.to_string(),
                Value::Boolean(switch) => switch.to_string(),
                other => {
                    let rule = format!("{name} cannot be of type {}", other.type_str());
                    return Err(at(item, rule));
                }
            });
            super::check(setting, std::slice::from_ref(&text)).map_err(|rule| at(item, rule))?;
            values.push(text);
        }
        self.places.add_setting(&id, key.span().start);
        match self.values.insert(id, values) {
            Some(_) => Err(at(key, format!("{name} is set twice"))),
            None => Ok(()),
        }
    }
}

fn typed<'a, T: Deserialize<'a>>(value: Spanned<DeValue<'a>>) -> Result<T, Located> {
    Ok(T::deserialize(ValueDeserializer::from(value))?)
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
