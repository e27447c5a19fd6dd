//! Choosing a record's partition. The choice is made once per record, and its state is per topic.

use crate::{KeyHash, Keyless, settings::ProducerConfig};

/// Your own way of choosing partitions. A closure will do.
///
/// It is called once for each record that names no partition, while the producer is locked: keep it quick, and do
/// not call the producer from it.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::builder().topic("orders", 4).start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// use ottla::{Placement, Record};
///
/// let urgent_last = |record: &Placement| (record.key() == Some(b"urgent")).then(|| record.partition_count() - 1);
/// let producer = client.producer().partitioner(urgent_last).build().await?;
/// assert_eq!(producer.send(Record::to("orders").key("urgent")).await?.partition(), 3);
/// # Ok(()) }
/// ```
pub trait Partitioner: Send + Sync + 'static {
    /// The record's partition, or `None` to leave it to the producer's settings.
    fn partition(&self, record: &Placement<'_>) -> Option<i32>;
}

impl<F: Fn(&Placement<'_>) -> Option<i32> + Send + Sync + 'static> Partitioner for F {
    fn partition(&self, record: &Placement<'_>) -> Option<i32> {
        self(record)
    }
}

impl std::fmt::Debug for dyn Partitioner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Partitioner")
    }
}

/// A record that needs a partition, and the partitions that there are.
#[derive(Debug)]
pub struct Placement<'a> {
    pub(super) topic: &'a str,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) partition_count: i32,
    pub(super) available: &'a [i32],
}

impl<'a> Placement<'a> {
    /// The record's topic.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// The record's key.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// The record's value.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// How many partitions the topic has. It is at least 1.
    pub fn partition_count(&self) -> i32 {
        self.partition_count
    }

    /// The partitions that have a leader now, in order. There may be none.
    pub fn available_partitions(&self) -> &'a [i32] {
        self.available
    }
}

/// The partition of a record with this key, or `None` if it counts as keyless.
#[inline(always)]
pub(super) fn by_key(config: &ProducerConfig, key: Option<&[u8]>, partition_count: i32) -> Option<i32> {
    let hash = config.key_hash();
    let key = key.filter(|key| !(key.is_empty() && hash == KeyHash::Crc32));
    let key = key.or(config.hash_missing_keys.then_some(&[]))?;
    let hash = match hash {
        KeyHash::Murmur2 => murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff,
        KeyHash::Crc32 => crc32fast::hash(key),
        KeyHash::Fnv1a => fnv1a(key).cast_signed().unsigned_abs(),
        KeyHash::Ignore => return None,
    };
    Some((hash % partition_count.cast_unsigned()).cast_signed())
}

fn fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// Where one topic's keyless records go.
#[derive(Debug, Default)]
pub(super) struct KeylessPartitioner {
    current: Option<i32>,
    /// How many more bytes go to the current partition. At 0 the next record moves on.
    quota_bytes: usize,
}

impl KeylessPartitioner {
    /// The partition that the next record would stay on.
    pub(super) fn sticks_to(&self) -> Option<i32> {
        self.current.filter(|_| self.quota_bytes > 0)
    }

    pub(super) fn move_on(&mut self) {
        self.quota_bytes = 0;
    }

    /// Chooses among `candidates`, which ascend and are not empty. `backlog` gives a partition's unsent bytes.
    #[inline]
    pub(super) fn choose(
        &mut self,
        config: &ProducerConfig,
        candidates: &[i32],
        record_bytes: usize,
        backlog: impl Fn(i32) -> usize,
    ) -> i32 {
        let partition = match (self.sticks_to(), config.keyless) {
            (Some(partition), _) => partition,
            (None, Keyless::RoundRobin) => match self.current {
                Some(last) => candidates[candidates.partition_point(|&partition| partition <= last) % candidates.len()],
                None => candidates[fastrand::usize(..candidates.len())],
            },
            (None, Keyless::Sticky) => {
                self.quota_bytes = config.ready_bytes().max(1);
                let batches_waiting =
                    |partition| if config.adaptive_partitioning { backlog(partition) / self.quota_bytes } else { 0 };
                draw(candidates, self.current, batches_waiting)
            }
        };
        self.current = Some(partition);
        self.quota_bytes = self.quota_bytes.saturating_sub(record_bytes);
        partition
    }
}

/// Draws another partition than `last`. As in KIP-794, the shorter its queue the likelier it is.
fn draw(candidates: &[i32], last: Option<i32>, queue: impl Fn(i32) -> usize) -> i32 {
    let others = || candidates.iter().copied().filter(|&partition| Some(partition) != last);
    let Some(longest) = others().map(&queue).max() else { return candidates[0] };
    let weight = |partition| longest + 1 - queue(partition);
    let mut remaining = fastrand::usize(..others().map(weight).sum::<usize>());
    let drawn =
        others().find(|&partition| remaining.checked_sub(weight(partition)).map(|rest| remaining = rest).is_none());
    drawn.unwrap_or(candidates[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_with_a_long_queue_is_drawn_less_often() {
        fastrand::seed(1);
        let queue = |partition| if partition == 0 { 8 } else { 0 };
        let slow = (0..1900).filter(|_| draw(&[0, 1, 2], None, queue) == 0).count();
        assert!((60..140).contains(&slow), "its weight is 1 in 19, and it was drawn {slow} times in 1900");
    }

    #[test]
    fn round_robin_goes_on_from_where_it_was_when_a_partition_loses_its_leader() {
        let mut config = ProducerConfig::default();
        config.keyless = Keyless::RoundRobin;
        let mut keyless = KeylessPartitioner { current: Some(1), quota_bytes: 0 };
        assert_eq!([(); 4].map(|()| keyless.choose(&config, &[0, 2, 3], 1, |_| 0)), [2, 3, 0, 2]);
    }
}
