//! A regular expression for topics' names, and its form for a broker that does the matching (KIP-848).
//!
//! The client's own matching is what counts. A broker is given a pattern only if it cannot take it to match more.

use std::sync::Arc;

use regex::Regex;

const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];
/// Every name that does not begin with two underscores.
const ORDINARY_NAMES: &str = "_|_?[^_].*";
/// RE2, which brokers use, reads these as plain characters, and `regex` as word boundaries.
const READ_OTHERWISE_BY_BROKERS: [&str; 3] = [r"\<", r"\>", r"\b{"];

#[derive(Debug, Clone)]
pub(super) struct Pattern {
    text: Arc<str>,
    whole: Regex,
}

impl Pattern {
    /// Compiles a pattern that must match a whole name, as in Java.
    pub(super) fn compile(text: &str) -> Result<Self, String> {
        // The pattern is compiled alone first, since a stray parenthesis could pair up with those that are added.
        match Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$"))) {
            Ok(whole) => Ok(Self { text: text.into(), whole }),
            Err(cause) => Err(format!("the topic pattern {text:?} is not a regular expression: {cause}")),
        }
    }

    pub(super) fn text(&self) -> &Arc<str> {
        &self.text
    }

    pub(super) fn matches(&self, topic: &str) -> bool {
        self.whole.is_match(topic)
    }

    /// What a broker may match in its place, if anything.
    pub(super) fn for_broker(&self, matches_internal: bool) -> Option<&str> {
        let text = &*self.text;
        let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_plain || READ_OTHERWISE_BY_BROKERS.iter().any(|part| text.contains(part)) {
            return None;
        }
        // A broker knows nothing of exclude.internal.topics, and would assign partitions that nobody then reads.
        if matches_internal || !INTERNAL_TOPICS.iter().any(|topic| self.matches(topic)) {
            return Some(text);
        }
        matches!(text.trim_start_matches('^').trim_end_matches('$'), ".*" | ".+").then_some(ORDINARY_NAMES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_gets_no_pattern_that_would_match_more_there() {
        let for_broker = |text| Pattern::compile(text).unwrap().for_broker(false).map(str::to_owned);
        assert_eq!(for_broker(r"orders\..*").as_deref(), Some(r"orders\..*"));
        for text in [r"\<orders", r"a{ 2 }", r"\w+", "(?i)\u{212a}"] {
            assert_eq!(for_broker(text), None, "{text}");
        }
        let all = Pattern::compile(&for_broker("^.*").unwrap()).unwrap();
        assert!(["a", "_", "_schemas", "a__b"].iter().all(|name| all.matches(name)));
        assert!(!INTERNAL_TOPICS.iter().any(|name| all.matches(name)));
    }
}
