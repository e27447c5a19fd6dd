//! The `--topic` of the commands that take a regular expression there.

use std::{fmt, str::FromStr};

use regex::Regex;

/// Matches whole names. As in Kafka's tools, a comma separates alternatives, and spaces and outer quotes are dropped.
#[derive(Debug, Clone)]
pub(crate) struct TopicPattern {
    text: String,
    whole: Regex,
}

impl TopicPattern {
    pub(crate) fn matches(&self, topic: &str) -> bool {
        self.whole.is_match(topic)
    }

    /// The expression without what Kafka's tools add to the syntax.
    pub(crate) fn expression(&self) -> String {
        expression(&self.text)
    }
}

fn expression(text: &str) -> String {
    text.replace(',', "|").replace(' ', "").trim_matches(['"', '\'']).to_owned()
}

impl FromStr for TopicPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let alternatives = expression(text);
        // Alone first, or a stray parenthesis could pair up with the ones that are added.
        let whole = Regex::new(&alternatives).and_then(|_| Regex::new(&format!("^(?:{alternatives})$")));
        // The lines before the last draw where the mistake is.
        let whole = whole.map_err(|cause| {
            let cause = cause.to_string();
            format!("it is not a regular expression: {}", cause.rsplit("\nerror: ").next().unwrap_or_default())
        })?;
        Ok(Self { text: text.to_owned(), whole })
    }
}

impl fmt::Display for TopicPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
