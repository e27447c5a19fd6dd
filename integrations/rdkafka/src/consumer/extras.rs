//! The partitions that a subscribed program assigns although the group has not given them.
//!
//! librdkafka reads whatever is assigned. One of Ottla's consumers is either subscribed or assigned by hand, so these get
//! a second one, which is built when it is first needed. It only reads: their commits go through the group's member.

use std::{collections::BTreeSet, future::pending};

use futures::FutureExt;
use ottla::{Consumer, ConsumerBuilder, ConsumerHandle, Event, Seek, TopicPartition};

pub(super) struct Extras {
    builder: ConsumerBuilder,
    consumer: Option<Consumer>,
    partitions: BTreeSet<TopicPartition>,
}

impl Extras {
    pub(super) fn new(builder: ConsumerBuilder) -> Self {
        Self { builder, consumer: None, partitions: BTreeSet::new() }
    }

    pub(super) fn partitions(&self) -> &BTreeSet<TopicPartition> {
        &self.partitions
    }

    pub(super) fn handle(&self) -> Option<ConsumerHandle> {
        self.consumer.as_ref().map(Consumer::handle)
    }

    /// With no `start`, reading begins at the group's offset.
    pub(super) fn add(&mut self, id: &TopicPartition, start: Option<Seek>) -> ottla::Result<()> {
        let consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None => self.builder.clone().build().now_or_never().expect("building a consumer asks no broker")?,
        };
        self.consumer.insert(consumer).handle().add_partitions_unchecked([(id, start)])?;
        self.partitions.insert(id.clone());
        Ok(())
    }

    /// Returns whether it was one of these.
    pub(super) fn remove(&mut self, id: &TopicPartition) -> bool {
        let was_here = self.partitions.remove(id);
        if was_here && let Some(consumer) = &self.consumer {
            // It fails only if the consumer is of no more use.
            let _ = consumer.remove_partitions([id]).now_or_never();
        }
        was_here
    }

    /// The next event of the group's `member` or of these partitions, for those that `has_room`. It is cancel-safe.
    pub(super) async fn next_event_beside(
        &mut self,
        member: &mut Consumer,
        has_room: impl Fn(&TopicPartition) -> bool,
    ) -> ottla::Result<Event> {
        let Self { consumer, partitions, .. } = self;
        let own_event = async {
            let Some(consumer) = consumer else { return pending().await };
            loop {
                match consumer.next_event_from(|id| partitions.contains(id) && has_room(id)).await? {
                    // These only echo `add` and `remove`, and are no decisions of the group's.
                    Event::Assigned(_) | Event::Revoking(_) | Event::Lost(_) => {}
                    event => return Ok(event),
                }
            }
        };
        // It is not biased, so that a busy consumer cannot starve the other.
        tokio::select! {
            event = member.next_event_from(|id| !partitions.contains(id) && has_room(id)) => event,
            event = own_event => event,
        }
    }
}
