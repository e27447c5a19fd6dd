//! The values of `auto.offset.reset`.

use std::time::Duration;

use ottla_settings::value;

use super::SettingValue;

/// Where to start in a partition that has no committed offset, or whose offset no longer exists.
///
/// With none of these set, a group starts at the end of a topic that it has never read, and skips nothing after that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OffsetReset {
    /// At its end, even if that skips records. What appears while the consumer runs is read from its start.
    #[default]
    Latest,
    /// At its first record.
    Earliest,
    /// Nowhere: `poll` fails for that partition until it is sought.
    None,
    /// At its first record that is at most this old, or else at its end (KIP-1106). What appears while the consumer runs
    /// is read from its start. As text, it is such as `by_duration:PT12H`.
    ByDuration(Duration),
}

impl OffsetReset {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if let Some(duration) = text.strip_prefix("by_duration:") {
            return value::iso_duration(duration).map(Self::ByDuration);
        }
        let named = [
            ("latest", Self::Latest),
            ("largest", Self::Latest),
            ("end", Self::Latest),
            ("earliest", Self::Earliest),
            ("smallest", Self::Earliest),
            ("beginning", Self::Earliest),
            ("none", Self::None),
            ("error", Self::None),
        ];
        value::one_of(text, &named).map_err(|expected| format!("{expected}, or such as by_duration:PT12H"))
    }
}

impl SettingValue for OffsetReset {
    fn text(self) -> String {
        match self {
            Self::Latest => "latest".to_owned(),
            Self::Earliest => "earliest".to_owned(),
            Self::None => "none".to_owned(),
            Self::ByDuration(ago) => format!("by_duration:PT{}.{:09}S", ago.as_secs(), ago.subsec_nanos()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_read_as_java_reads_it() {
        for (text, ms) in [("P2D", 172_800_000), ("pt1h30m", 5_400_000), ("P1DT0,25S", 86_400_250), ("PT0S", 0)] {
            let reset = OffsetReset::ByDuration(Duration::from_millis(ms));
            assert_eq!(OffsetReset::parse(&format!("by_duration:{text}")), Ok(reset));
            assert_eq!(OffsetReset::parse(&reset.text()), Ok(reset));
        }
        for text in ["", "P", "P1DT", "P1M", "P1W", "-PT1H", "1h", "PT99999999999999999999S"] {
            assert!(OffsetReset::parse(&format!("by_duration:{text}")).unwrap_err().contains("ISO 8601"), "{text}");
        }
    }
}
