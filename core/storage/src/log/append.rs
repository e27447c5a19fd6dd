//! Adding batches, and starting a new segment when the active one is full or old.

use ottla_protocol::batch::{Batch, BatchHeader, HEADER_BYTES, assign_offset};

use super::Log;
use crate::{Error, Origin, Result, config::millis, log_directory::FileStage, producers::marker_of, segment::Segment};

/// Where a batch is in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Appended {
    /// The offset of its first record.
    pub base_offset: i64,
    /// The offset of its last record.
    pub last_offset: i64,
    /// Its largest timestamp. Under `LogAppendTime` that is when it was first appended.
    pub max_timestamp: i64,
    /// It was a retry of a batch that the log already had, and nothing was written.
    pub is_duplicate: bool,
}

impl Log {
    /// Appends exactly one batch as the leader, giving it the next offsets and `leader_epoch`.
    ///
    /// The caller has checked its CRC and records. When this returns, the operating system has the batch, and so has
    /// the disk if `flush.messages` or `flush.ms` was due. After an error the log does not have it.
    pub fn append(&mut self, batch: &[u8], leader_epoch: i32, origin: Origin, now_ms: i64) -> Result<Appended> {
        self.prepare(now_ms)?;
        let mut parsed = Batch::parse(batch).map_err(Error::invalid_batch)?;
        if parsed.bytes().len() != batch.len() {
            return Err(Error::invalid_batch("more bytes follow it"));
        }
        if origin == Origin::Client && parsed.header.attributes.is_control() {
            return Err(Error::invalid_batch("a client may not write a control batch"));
        }
        if let Some(stored) = self.contents.producers.check(&parsed.header, marker_of(&parsed), origin)? {
            // The first copy may come from a process that was killed before it could sync.
            if self.is_flush_due(now_ms) {
                self.flush(now_ms)?;
            }
            let base_offset = stored.last_offset.saturating_sub(stored.offset_delta.into());
            return Ok(Appended {
                base_offset,
                last_offset: stored.last_offset,
                max_timestamp: stored.timestamp,
                is_duplicate: true,
            });
        }
        parsed.header.base_offset = self.end_offset();
        parsed.header.leader_epoch = leader_epoch;
        self.write(&parsed, now_ms).inspect_err(|error| {
            if origin == Origin::Client && matches!(error, Error::Io { .. }) {
                self.contents.producers.expect_retry(&parsed.header, now_ms);
            }
        })?;
        if self.log_dir.is_metadata_log() {
            self.save_recovery_point();
        }
        let header = parsed.header;
        Ok(Appended {
            base_offset: header.base_offset,
            last_offset: header.last_offset(),
            max_timestamp: header.max_timestamp,
            is_duplicate: false,
        })
    }

    /// Appends whole batches as a leader stored them. They may skip offsets, and must not go back.
    ///
    /// After an error the log keeps the batches before the one that failed.
    pub fn append_as_follower(&mut self, mut batches: &[u8], now_ms: i64) -> Result<()> {
        self.prepare(now_ms)?;
        while !batches.is_empty() {
            let batch = Batch::parse(batches).map_err(Error::invalid_batch)?;
            batch.verify_crc().map_err(Error::invalid_batch)?;
            let base_offset = batch.header.base_offset;
            let end_offset = self.end_offset();
            if base_offset < end_offset {
                // A leader's start offset can be in the middle of its first batch.
                if self.size_bytes() > 0 || base_offset < 0 || batch.header.last_offset() < end_offset {
                    let reason = format_args!("it starts at offset {base_offset}, and the log ends at {end_offset}");
                    return Err(Error::invalid_batch(reason));
                }
                self.reset(base_offset, now_ms)?;
                self.write(&batch, now_ms)?;
                self.advance_start_offset(end_offset, now_ms)?;
            } else {
                self.write(&batch, now_ms)?;
            }
            batches = &batches[batch.bytes().len()..];
        }
        Ok(())
    }

    /// Stores a batch under the offset and epoch in its parsed header, or leaves the log as it was.
    fn write(&mut self, batch: &Batch<'_>, now_ms: i64) -> Result<()> {
        let header = &batch.header;
        if header.last_offset_delta < 0 || header.next_offset() == i64::MAX {
            return Err(Error::invalid_batch("its last offset is out of range"));
        }
        self.make_room(header, now_ms)?;
        self.contents.epochs.assign(header.leader_epoch, header.base_offset);
        self.contents.epochs.save(&mut self.log_dir)?;

        let mut head = [0; HEADER_BYTES];
        head.copy_from_slice(&batch.bytes()[..HEADER_BYTES]);
        assign_offset(&mut head, header.base_offset, header.leader_epoch);
        let marker = marker_of(batch);
        let aborted = self.contents.producers.aborted_by(header, marker);
        let active = self.contents.active_mut();
        let savepoint = active.savepoint();
        active.set_written_ms(now_ms);
        active
            .append(&mut self.log_dir, header, [&head, batch.payload()], aborted, &self.config)
            .and_then(|()| if self.is_flush_due(now_ms) { self.flush(now_ms) } else { Ok(()) })
            .inspect_err(|_| self.contents.active_mut().rewind(&mut self.log_dir, savepoint))?;
        self.contents.producers.apply(header, marker, now_ms);
        Ok(())
    }

    fn make_room(&mut self, header: &BatchHeader, now_ms: i64) -> Result<()> {
        let active = self.active();
        let age_ms = match active.extent.first_timestamp {
            Some(first) => header.max_timestamp.saturating_sub(first),
            None => now_ms.saturating_sub(active.opened_ms),
        };
        if !active.has_room(header, &self.config) || !active.can_address(header) || age_ms > self.max_age_ms() {
            self.roll(now_ms)?;
        }
        if !self.active().can_address(header) {
            // Only a follower can skip this far. Recovery would take the gap for a loss if it had to look at it.
            self.flush(now_ms)?;
            self.start_segment(header.base_offset, now_ms)?;
            self.flush(now_ms)?;
            self.checkpoints.write()?;
        }
        Ok(())
    }

    /// How old the active segment may get. Its jitter is the same on every run, so that a seeded test replays.
    fn max_age_ms(&self) -> i64 {
        let lag = self.config.max_compaction_lag.filter(|_| self.config.compact);
        let age_ms = millis(lag.map_or(self.config.segment_age, |lag| lag.min(self.config.segment_age)));
        let mut random = fastrand::Rng::with_seed(self.jitter_seed.rotate_left(32) ^ self.active().base_offset as u64);
        age_ms - random.i64(0..millis(self.config.segment_jitter).min(age_ms).max(1))
    }

    /// Starts a new segment, unless the active one is empty.
    pub fn roll(&mut self, now_ms: i64) -> Result<()> {
        self.prepare(now_ms)?;
        if self.active().extent.size == 0 { Ok(()) } else { self.start_segment(self.end_offset(), now_ms) }
    }

    fn start_segment(&mut self, base_offset: i64, now_ms: i64) -> Result<()> {
        self.contents.active_mut().seal(&mut self.log_dir)?;
        self.contents.snapshot(&mut self.log_dir, base_offset)?;
        self.contents.segments.push(Segment::create(&mut self.log_dir, base_offset, FileStage::Live, now_ms)?);
        Ok(())
    }
}
