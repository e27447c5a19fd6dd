//! The controller's log. It is in `metadata/`, and every append is synced before it returns.

use std::sync::Arc;

use ottla_storage::{DataDirectory, Log, LogConfig, Origin};
use parking_lot::Mutex;

use crate::{
    Error, ErrorKind,
    environment::Environment,
    error::Refusal,
    keyed_records,
    metadata::{MetadataImage, MetadataRecord},
};

const LOAD_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct MetadataLog {
    environment: Environment,
    log: Arc<Mutex<Log>>,
}

impl MetadataLog {
    /// Opens or creates the log, and returns it with the image that its records add up to.
    pub(super) async fn open(
        environment: Environment,
        directory: DataDirectory,
    ) -> Result<(Self, MetadataImage), Error> {
        let now_ms = environment.clock.time_of_day_ms();
        let load = move || {
            let config = LogConfig { flush_messages: Some(1), delete: false, ..LogConfig::default() };
            let log = directory.open_metadata_log(config, now_ms).map_err(Error::storage)?;
            replay(&log).map(|image| (log, image))
        };
        let (log, image) = environment.run(load).await?;
        Ok((Self { environment, log: Arc::new(Mutex::new(log)) }, image))
    }

    pub(super) async fn append(&self, record: &MetadataRecord) -> Result<(), Refusal> {
        let log = self.log.clone();
        let now_ms = self.environment.clock.time_of_day_ms();
        let batch = keyed_records::batch([record.encode()], now_ms)?;
        let appended = self.environment.run(move || log.lock().append(&batch, 0, Origin::Coordinator, now_ms)).await;
        appended.inspect_err(|error| tracing::error!("the controller cannot store a change: {error}"))?;
        Ok(())
    }

    pub(super) async fn close(&self) -> Result<(), Error> {
        let log = self.log.clone();
        let now_ms = self.environment.clock.time_of_day_ms();
        self.environment.run(move || log.lock().close(now_ms)).await.map_err(Error::storage)
    }
}

fn replay(log: &Log) -> Result<MetadataImage, Error> {
    let mut image = MetadataImage::default();
    let mut offset = log.start_offset();
    loop {
        let read = log.read(offset, log.end_offset(), LOAD_BYTES, true).map_err(Error::storage)?;
        if read.batches.is_empty() {
            return Ok(image);
        }
        let replayed = keyed_records::for_each(&read.batches, |key, value| {
            MetadataRecord::decode(key, value.unwrap_or_default()).map(|record| drop(image.replay(record)))
        });
        replayed.map_err(|reason| Error::new(ErrorKind::Storage, format!("{}: {reason}", log.path().display())))?;
        offset = read.next_offset;
    }
}
