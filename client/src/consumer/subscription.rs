//! The topics that a consumer asks for: by name, and by pattern.

use std::{collections::BTreeSet, sync::Arc};

use regex_lite::Regex;

use crate::metadata::{Snapshot, Watch};

#[derive(Debug, Clone, Default)]
pub(super) struct Subscription {
    pub(super) names: BTreeSet<Arc<str>>,
    pub(super) patterns: Vec<Regex>,
    pub(super) matches_internal: bool,
}

/// A pattern must match a whole name, as in Java.
pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    // Alone first, since a stray parenthesis could pair up with those that are added.
    let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
    whole.map_err(|cause| format!("the topic pattern {pattern:?} is not a regular expression: {cause}"))
}

impl Subscription {
    pub(super) fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    /// Gives the first round that will describe the topics.
    pub(super) fn watch(&self, metadata: &Watch) -> u64 {
        let round = metadata.edit_topics(|watched| watched.extend(self.names.iter().cloned()));
        if self.patterns.is_empty() { round } else { metadata.watch_all() }
    }

    pub(super) fn matches(&self, topic: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_match(topic))
    }

    /// Those that are named, whether or not they exist, and those that exist and match.
    pub(super) fn topics(&self, snapshot: &Snapshot) -> BTreeSet<Arc<str>> {
        if self.patterns.is_empty() {
            return self.names.clone();
        }
        let matching = snapshot.topics.iter().filter(|(name, topic)| {
            topic.as_ref().is_ok_and(|topic| self.matches_internal || !topic.is_internal) && self.matches(name)
        });
        matching.map(|(name, _)| name).chain(&self.names).cloned().collect()
    }
}
