//! `--topic orders` and `--topic orders:0,1`.

use std::{collections::BTreeSet, str::FromStr};

use ottla::{Admin, TopicPartition};

use crate::{failure::Result, topic_names};

#[derive(Debug, Clone)]
pub(super) struct Selection {
    topic: String,
    /// `None` is all of them.
    partitions: Option<Vec<i32>>,
}

impl Selection {
    /// The topic, unless only some of its partitions are meant.
    pub(super) fn whole_topic(&self) -> Option<&str> {
        self.partitions.is_none().then_some(&self.topic)
    }
}

impl FromStr for Selection {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let Some((topic, numbers)) = text.split_once(':') else {
            return Ok(Self { topic: text.to_owned(), partitions: None });
        };
        let numbers: Option<_> = numbers.split(',').map(|number| number.trim().parse().ok()).collect();
        Ok(Self {
            topic: topic.to_owned(),
            partitions: Some(numbers.ok_or("expected partitions, such as orders:0,1")?),
        })
    }
}

pub(super) async fn partitions(admin: &Admin, selections: &[Selection]) -> Result<BTreeSet<TopicPartition>> {
    let mut selected = BTreeSet::new();
    for Selection { topic, partitions } in selections {
        let numbers = match partitions {
            Some(numbers) => numbers.clone(),
            None => {
                topic_names::describe(admin, topic).await?.partitions().iter().map(|each| each.partition()).collect()
            }
        };
        selected.extend(numbers.into_iter().map(|number| TopicPartition::new(topic.as_str(), number)));
    }
    Ok(selected)
}
