//! Ottla's logs on their way to the program's hook.

use std::{
    fmt::{self, Write},
    sync::Arc,
};

use tracing::{Event, Level, Metadata, field::Field, level_filters::LevelFilter, span};

use crate::{
    logs::{RDKafkaLogLevel, tracing_level},
    notices::{Notice, Notices},
};

/// The `tracing` subscriber of a client's thread.
pub(super) struct LogForwarder {
    notices: Arc<Notices>,
    level: LevelFilter,
}

impl LogForwarder {
    pub(super) fn new(notices: Arc<Notices>, level: RDKafkaLogLevel) -> Self {
        Self { notices, level: tracing_level(level).into() }
    }
}

fn syslog_level(level: Level) -> RDKafkaLogLevel {
    match level {
        Level::ERROR => RDKafkaLogLevel::Error,
        Level::WARN => RDKafkaLogLevel::Warning,
        Level::INFO => RDKafkaLogLevel::Info,
        _ => RDKafkaLogLevel::Debug,
    }
}

impl tracing::Subscriber for LogForwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        self.notices.push(Notice::Log(syslog_level(*event.metadata().level()), line));
    }

    // No span is enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
