//! Settings that must stay out of logs and errors.

use std::path::Path;

use anyhow::{Context as _, ensure};

/// A secret, or where to find it: `env:NAME` or `file:PATH`.
///
/// It has neither `Debug` nor `Display`, and parsing it cannot fail, so no message can quote it.
#[derive(Clone, serde::Deserialize)]
#[serde(transparent)]
pub(crate) struct Secret(String);

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl Secret {
    /// The file that holds it, if one does.
    pub(crate) fn path(&self) -> Option<&Path> {
        self.0.strip_prefix("file:").map(Path::new)
    }

    /// The secret itself, without the white space that files and shells leave around it.
    /// `setting` names it in errors.
    pub(crate) fn reveal(&self, setting: &str) -> anyhow::Result<String> {
        let text = if let Some(name) = self.0.strip_prefix("env:") {
            let value = std::env::var(name).ok();
            value.with_context(|| format!("{setting}: the variable {name} is not set"))?
        } else if let Some(path) = self.path() {
            super::read_text(path).context(setting.to_owned())?
        } else {
            self.0.clone()
        };
        ensure!(!text.trim().is_empty(), "{setting} is empty");
        Ok(text.trim().to_owned())
    }
}
