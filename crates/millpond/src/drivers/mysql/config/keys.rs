//! A connection string's parameters. `ssl-mode`, `ssl_mode` and `sslMode` are one key.

use crate::drivers::url::boolean;
use crate::error::{Error, Result};

/// The parameters that nothing has taken yet.
pub(super) struct Keys(Vec<(String, String)>);

impl Keys {
    pub(super) fn new(parameters: Vec<(String, String)>) -> Self {
        Self(parameters)
    }

    /// Removes every key that is one of `names`. The last one counts, unless it is empty.
    pub(super) fn take(&mut self, names: &[&str]) -> Option<String> {
        let taken = self.0.extract_if(.., |(key, _)| names.iter().any(|name| alike(key, name)));
        taken.last().map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    pub(super) fn flag(&mut self, names: &[&str]) -> Result<Option<bool>> {
        let neither = || Error::config(format!("{} must be true or false", names.join(" or ")));
        self.take(names).map(|value| boolean(&value).ok_or_else(neither)).transpose()
    }

    pub(super) fn choice<T: Copy>(
        &mut self,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(value) = self.take(&[name]) else { return Ok(None) };
        match choices.iter().find(|(word, _)| alike(&value, word)) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                Err(Error::config(format!("{name} must be one of {}", words.join(", "))))
            }
        }
    }

    pub(super) fn into_rest(self) -> Vec<(String, String)> {
        self.0
    }
}

pub(super) fn alike(one: &str, other: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}
