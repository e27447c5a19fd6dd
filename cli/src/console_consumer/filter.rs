//! The flags that choose which of the records that are read get printed.

use ottla::RecordRef;
use regex::Regex;

use super::decoding::{DecodedRecord, Needed, Shown};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Printing only some records. Each flag that is given must match")]
pub(super) struct Filter {
    /// The records whose key prints as exactly this. Repeat it for any of several keys.
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    key: Vec<String>,

    /// The records that have this header, or this header with this value. Repeat it to demand several.
    #[arg(long, value_name = "NAME[=VALUE]")]
    header: Vec<String>,

    /// The records in whose key or value, as it prints, this regular expression is found. (?i) at its start ignores case.
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    grep: Option<Regex>,
}

impl Filter {
    /// Adds the parts that the conditions look at to those that are printed.
    pub(super) fn needs(&self, printed: Needed) -> Needed {
        let searches = self.grep.is_some();
        Needed { key: printed.key || searches || !self.key.is_empty(), value: printed.value || searches }
    }

    /// Whether a record passes the conditions that need no decoding.
    pub(super) fn passes_headers(&self, record: &RecordRef<'_>) -> bool {
        self.header.iter().all(|wanted| match wanted.split_once('=') {
            Some((name, value)) => record.headers().any(|it| it.key() == name && it.value() == Some(value.as_bytes())),
            None => record.headers().any(|header| header.key() == wanted),
        })
    }

    pub(super) fn passes_content(&self, record: &DecodedRecord<'_>) -> bool {
        let has_key = self.key.is_empty() || self.key.iter().any(|wanted| is_key(&record.key, wanted));
        has_key && self.grep.as_ref().is_none_or(|text| is_found(text, &record.key) || is_found(text, &record.value))
    }
}

fn is_key(key: &Shown<'_>, wanted: &str) -> bool {
    match key {
        // A key whose schema is a string prints in quotes, which nobody thinks of as part of it.
        Shown::Decoded(decoded) if serde_json::from_str::<String>(&decoded.json).is_ok_and(|text| text == wanted) => {
            true
        }
        key => key.text() == Some(wanted.as_bytes()),
    }
}

fn is_found(pattern: &Regex, shown: &Shown<'_>) -> bool {
    shown.text().is_some_and(|text| pattern.is_match(&String::from_utf8_lossy(text)))
}
