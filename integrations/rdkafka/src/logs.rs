//! The levels of logs, and the way from the default hooks to the program's logger.

use std::fmt;

use tracing::Level;

/// The target that rdkafka logs under, so that a program's filters still apply.
const TARGET: &str = "librdkafka";

/// A level of syslog.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the names are syslog's")]
pub enum RDKafkaLogLevel {
    Emerg = 0,
    Alert = 1,
    Critical = 2,
    Error = 3,
    Warning = 4,
    Notice = 5,
    Info = 6,
    Debug = 7,
}

pub(crate) fn tracing_level(level: RDKafkaLogLevel) -> Level {
    match level {
        RDKafkaLogLevel::Debug => Level::DEBUG,
        RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice => Level::INFO,
        RDKafkaLogLevel::Warning => Level::WARN,
        _ => Level::ERROR,
    }
}

#[cfg(feature = "tracing")]
use tracing as logger;

#[cfg(not(feature = "tracing"))]
use log as logger;

/// Writes to the program's logger.
pub(crate) fn write(level: RDKafkaLogLevel, line: fmt::Arguments<'_>) {
    match tracing_level(level) {
        Level::ERROR => logger::error!(target: TARGET, "{line}"),
        Level::WARN => logger::warn!(target: TARGET, "{line}"),
        Level::INFO => logger::info!(target: TARGET, "{line}"),
        _ => logger::debug!(target: TARGET, "{line}"),
    }
}

/// The most detail that the program's logger takes, up to `Info`. librdkafka logs no more without `debug` either.
pub(crate) fn program_level() -> RDKafkaLogLevel {
    #[cfg(feature = "tracing")]
    let takes = [tracing::enabled!(target: TARGET, Level::INFO), tracing::enabled!(target: TARGET, Level::WARN)];
    #[cfg(not(feature = "tracing"))]
    let takes = [log::Level::Info, log::Level::Warn].map(|level| log::log_enabled!(target: TARGET, level));
    match takes {
        [true, _] => RDKafkaLogLevel::Info,
        [_, true] => RDKafkaLogLevel::Warning,
        _ => RDKafkaLogLevel::Error,
    }
}
