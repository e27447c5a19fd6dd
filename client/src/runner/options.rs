//! What a runner and a sink have in common: retries, dead letters, hooks and stopping.

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;

use super::DeadLetters;
use crate::{Error, ErrorKind, Result, hooks::Hooks, settings::ConsumerConfig, time::Backoff};

/// What is done when a handler fails.
#[derive(Debug)]
pub(super) struct FailurePolicy {
    pub(super) retries: u32,
    pub(super) backoff: Backoff,
    pub(super) dead_letters: Option<DeadLetters>,
}

pub(super) struct RunOptions {
    pub(super) policy: FailurePolicy,
    pub(super) shutdown: BoxFuture<'static, ()>,
    pub(super) drain_timeout: Duration,
}

impl FailurePolicy {
    pub(super) fn check(&self) -> Result<()> {
        self.dead_letters.as_ref().map_or(Ok(()), DeadLetters::check)
    }
}

impl Default for RunOptions {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
        Self {
            policy: FailurePolicy { retries: 0, backoff, dead_letters: None },
            shutdown: std::future::pending().boxed(),
            drain_timeout: Duration::from_secs(20),
        }
    }
}

impl RunOptions {
    /// `name` is `runner` or `sink`.
    pub(super) fn check(&self, name: &str, config: &ConsumerConfig) -> Result<()> {
        if config.group.is_some() && !config.commits_processed() {
            let setting = if config.auto_commits() { "enable.auto.offset.store" } else { "enable.auto.commit" };
            let message = format!("a {name} commits what it has handled, so it cannot have {setting}=false");
            return Err(Error::new(ErrorKind::Settings, message));
        }
        self.policy.check()
    }
}

pub(super) fn check_concurrency(concurrency: usize) -> Result<()> {
    if concurrency == 0 {
        Err(Error::new(ErrorKind::Settings, "a runner's concurrency must be at least 1"))
    } else {
        Ok(())
    }
}

pub(super) fn late_handlers(count: usize, drain_timeout: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("{count} handlers did not end within {drain_timeout:?} of the stop"))
}

/// Runs the hooks that a stop calls for, unless the time for draining ends first.
pub(super) async fn close_hooks(hooks: &mut Hooks, deadline: Instant) -> Result<()> {
    let late = |_| Error::new(ErrorKind::Timeout, "a hook did not end within drain_timeout of the stop");
    tokio::time::timeout_at(deadline, hooks.close()).await.map_err(late)?
}

/// Declares the builder methods of a type with the field `options`.
macro_rules! policy_methods {
    () => {
        /// How many times a failed attempt is made again. The default is 0. The consumer stays in its group however long
        /// that takes.
        pub fn retries(mut self, retries: u32) -> Self {
            self.options.policy.retries = retries;
            self
        }

        /// The wait before the first retry, which doubles up to `max`. The defaults are 100 ms and 30 s.
        pub fn retry_backoff(mut self, first: Duration, max: Duration) -> Self {
            self.options.policy.backoff = $crate::time::Backoff::new(first, max.min($crate::time::FOREVER));
            self
        }

        /// Where a record goes when its last attempt has failed. It is stored there before it is acknowledged.
        pub fn dead_letters(mut self, dead_letters: $crate::DeadLetters) -> Self {
            self.options.policy.dead_letters = Some(dead_letters);
            self
        }

        /// Stops when `signal` completes, as `tokio::signal::ctrl_c()` does.
        pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
            self.options.shutdown = Box::pin(futures::FutureExt::map(signal, drop));
            self
        }

        /// How long handlers and hooks may still take after a stop. After that they are cancelled, and the records will
        /// be read again. The default is 20 s.
        pub fn drain_timeout(mut self, drain_timeout: Duration) -> Self {
            self.options.drain_timeout = drain_timeout.min($crate::time::FOREVER);
            self
        }
    };
}
pub(super) use policy_methods;

/// Declares the builder methods of a type with the fields `options`, `hooks` and `consumer`.
macro_rules! option_methods {
    () => {
        $crate::runner::options::policy_methods!();
        $crate::hooks::hook_methods!(hooks);

        /// A handle that subscribes, seeks, pauses and inspects the consumer while it runs.
        pub fn handle(&self) -> $crate::ConsumerHandle {
            self.consumer.handle()
        }
    };
}
pub(super) use option_methods;
