//! The features whose level a cluster finalizes (KIP-584), as Kafka 4.4 has them.

use std::ops::RangeInclusive;

use ottla_protocol::messages;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Feature {
    pub(crate) name: &'static str,
    pub(crate) supported: RangeInclusive<i16>,
    /// The level until UpdateFeatures sets another. 0 is off.
    pub(crate) default: i16,
}

impl Feature {
    /// KIP-966.
    pub(crate) const ELIGIBLE_LEADERS: Self =
        Self { name: "eligible.leader.replicas.version", supported: 0..=1, default: 1 };
    /// KIP-848.
    pub(crate) const GROUP: Self = Self { name: "group.version", supported: 0..=1, default: 1 };
    pub(crate) const KRAFT: Self = Self { name: "kraft.version", supported: 0..=1, default: 0 };
    /// From 3.3-IV3 to the level of Kafka 4.4.
    pub(crate) const METADATA: Self = Self { name: "metadata.version", supported: 7..=33, default: 33 };
    /// KIP-932, and from level 2 on KIP-1191.
    pub(crate) const SHARE: Self = Self { name: "share.version", supported: 0..=2, default: 2 };
    /// KIP-890.
    pub(crate) const TRANSACTION: Self = Self { name: "transaction.version", supported: 0..=2, default: 2 };

    pub(crate) const ALL: [Self; 6] =
        [Self::ELIGIBLE_LEADERS, Self::GROUP, Self::KRAFT, Self::METADATA, Self::SHARE, Self::TRANSACTION];
}

messages! {
    /// New levels for some features, which take effect together.
    pub(crate) struct FeaturesRecord {
        levels: Vec<FeatureLevel>,
    }

    pub(crate) struct FeatureLevel {
        name: String,
        level: i16,
    }
}
