//! Writing the records that a share group has given up on to its dead-letter topic (KIP-1191).
//!
//! A letter is written before its record counts as archived, so a failover can repeat one and cannot lose one.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use ottla_protocol::{
    ErrorCode, TopicPartition,
    batch::{BatchBuilder, NewRecord},
    consumed::OwnedRecord,
};

use crate::{
    error::Refusal,
    metadata::TopicImage,
    node_context::NodeContext,
    replication::Replica,
    settings::{ShareGroupSettings, TAKES_DEAD_LETTERS, TopicSettings},
    share_state::{DeliveryRun, SharePartitionKey},
};

const RETRY_MS: i64 = 500;
/// The records of one round are all in memory at once.
const LETTERS_IN_A_ROUND: i64 = 100;

/// Deals with the first offsets of `run`, and returns which. It waits out any failure that may pass. As in Kafka,
/// records whose letters can never be written are archived without.
pub(super) async fn write(
    node: &NodeContext,
    key: &SharePartitionKey,
    replica: &Arc<Replica>,
    mut run: DeliveryRun,
) -> Range<i64> {
    run.offsets.end = run.offsets.end.min(run.offsets.start.saturating_add(LETTERS_IN_A_ROUND));
    loop {
        match attempt(node, key, replica, &run).await {
            Ok(written) => return written,
            Err(refusal) if may_pass(refusal.code) => node.environment.clock.sleep(RETRY_MS).await,
            Err(refusal) => {
                let SharePartitionKey { group, partition, .. } = key;
                let Range { start, end } = run.offsets;
                tracing::error!("the group {group} has no dead letters for {partition} at {start}..{end}: {refusal}");
                return run.offsets;
            }
        }
    }
}

fn may_pass(code: ErrorCode) -> bool {
    code.is_retriable() || code == ErrorCode::BROKER_NOT_AVAILABLE
}

/// Writes one batch.
async fn attempt(
    node: &NodeContext,
    key: &SharePartitionKey,
    replica: &Arc<Replica>,
    run: &DeliveryRun,
) -> Result<Range<i64>, Refusal> {
    let settings = node.share_settings_of(&key.group);
    let topic = topic(node, &settings).await?;
    let max_bytes = TopicSettings::new(&node.settings().layers, &topic.settings).max_message_bytes;
    let originals = if settings.copies_dead_letters { originals(replica, run).await? } else { BTreeMap::new() };

    let reason = if run.delivery_count >= settings.delivery_limit {
        "Offset delivery count exceeded the threshold."
    } else {
        "Offset rejected by client."
    };
    let partition = key.partition.partition().to_string();
    let delivery_count = run.delivery_count.to_string();
    let now_ms = node.environment.clock.time_of_day_ms();
    let mut batch = BatchBuilder::default();
    for offset in run.offsets.clone() {
        let offset_text = offset.to_string();
        let headers = [
            ("__dlq.errors.topic", key.partition.topic()),
            ("__dlq.errors.partition", &partition),
            ("__dlq.errors.offset", &offset_text),
            ("__dlq.errors.group", &key.group),
            ("__dlq.errors.delivery.count", &delivery_count),
            ("__dlq.errors.message", reason),
        ];
        let headers = headers.map(|(name, value)| (name, Some(value.as_bytes())));
        let copy = originals.get(&offset).map(|it| NewRecord::new(now_ms, it.key(), it.value(), &headers[..]));
        // The headers alone still say where the record is.
        let letter = copy.filter(|copy| copy.size_alone() <= max_bytes);
        let letter = letter.unwrap_or(NewRecord::new(now_ms, None, None, &headers[..]));
        if batch.record_count() > 0 && batch.size_with(&letter) > max_bytes {
            break;
        }
        batch.push(&letter);
    }
    let header = batch.header();
    let written = run.offsets.start..run.offsets.start + i64::from(header.record_count);
    let target = TopicPartition::new(topic.name.as_str(), key.partition.partition() % topic.partitions.len() as i32);
    let leader = node.image().leader_of(target.topic(), target.partition())?;
    node.interconnect.call_node(leader, |node| node.append_dead_letters(target, batch.finish(header).into())).await?;
    Ok(written)
}

/// By offset. Retention and compaction may have taken some.
async fn originals(replica: &Arc<Replica>, run: &DeliveryRun) -> Result<BTreeMap<i64, OwnedRecord>, Refusal> {
    let position = replica.position();
    let first = run.offsets.start.max(position.log_start);
    let wanted = usize::try_from(run.offsets.end - first).unwrap_or(0);
    let records = replica.records(first..position.high_watermark, false, wanted).await?;
    Ok(records.into_iter().map(|record| (record.offset(), record)).collect())
}

/// The group's dead-letter topic, which is created if the broker may.
async fn topic(node: &NodeContext, settings: &ShareGroupSettings) -> Result<Arc<TopicImage>, Refusal> {
    let unusable = |reason: String| Refusal::new(ErrorCode::INVALID_CONFIG, reason);
    let name = settings.dead_letter_topic.as_deref().ok_or_else(|| unusable("it no longer names a topic".into()))?;
    let broker = node.settings();
    let prefix = &broker.shares.dead_letter_prefix;
    if !name.starts_with(prefix) {
        return Err(unusable(format!(
            "{name} does not begin with {prefix} (errors.deadletterqueue.topic.name.prefix)"
        )));
    }
    let topic = match node.image().topic(name).cloned() {
        Some(topic) => topic,
        None if broker.shares.creates_dead_letter_topics => {
            let mut new = broker.new_topic(name, broker.num_partitions);
            new.settings.insert(TAKES_DEAD_LETTERS.to_owned(), "true".to_owned());
            node.interconnect.call_controller(|controller| controller.ensure_topic(new)).await?
        }
        None => {
            return Err(unusable(format!("{name} does not exist (errors.deadletterqueue.auto.create.topics.enable)")));
        }
    };
    if topic.settings.get(TAKES_DEAD_LETTERS).is_none_or(|enabled| enabled != "true") {
        return Err(unusable(format!("{name} does not have {TAKES_DEAD_LETTERS}=true")));
    }
    Ok(topic)
}
