//! Choosing the seeds, and running each on a thread and a paused clock of its own.

use std::{
    ops::Range,
    sync::{Mutex, mpsc},
    time::Duration,
};

use tokio::time::Instant;
use tracing_subscriber::fmt::{format::Writer, time::FormatTime};

use crate::violation::Violation;

/// A run takes about a second at most. One that spins never lets its own clock reach a timeout.
const STUCK_AFTER: Duration = Duration::from_secs(300);

/// Stamps log lines with the run's own time.
struct Elapsed(Instant);

impl FormatTime for Elapsed {
    fn format_time(&self, writer: &mut Writer<'_>) -> std::fmt::Result {
        write!(writer, "{:>9.3}", self.0.elapsed().as_secs_f64())
    }
}

/// Gives the history of a world's run. An error is a run that could not be brought to its end.
pub(crate) fn simulate<History: Send + 'static>(
    seed: u64,
    world: impl AsyncFnOnce() -> Result<History, String> + Send + 'static,
) -> Result<History, String> {
    let (report, outcome) = mpsc::channel();
    let run = move || {
        fastrand::seed(seed);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let history = runtime.block_on(async {
            let logs = tracing_subscriber::fmt().with_timer(Elapsed(Instant::now())).with_ansi(false);
            let logs = logs.with_max_level(tracing::Level::DEBUG).with_test_writer();
            let _logs = replayed_seed().map(|_| tracing::subscriber::set_default(logs.finish()));
            world().await
        });
        drop(runtime);
        report.send(history)
    };
    std::thread::Builder::new().name(format!("seed {seed}")).spawn(run).unwrap();
    outcome.recv_timeout(STUCK_AFTER).map_err(|error| format!("the run panicked or spins: {error}"))?
}

pub(crate) fn replayed_seed() -> Option<u64> {
    std::env::var("OTTLA_SEED").ok().map(|seed| seed.parse().expect("OTTLA_SEED is a number"))
}

fn seeds() -> Range<u64> {
    if let Some(seed) = replayed_seed() {
        return seed..seed + 1;
    }
    let text = std::env::var("OTTLA_SEEDS").unwrap_or_else(|_| "20".into());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let seeds = first.parse().and_then(|first| Ok(first..end.parse()?)).ok().filter(|seeds| !seeds.is_empty());
    seeds.expect("OTTLA_SEEDS is a count, or FIRST..END")
}

/// Runs the chosen seeds on every core, and fails if any of them does. `world` is the name of the caller's module.
pub(crate) fn assert_all_pass(world: &str, judge: impl Fn(u64) -> Result<Vec<Violation>, String> + Sync) {
    let queue = Mutex::new(seeds());
    let failed = Mutex::new(Vec::new());
    let next_seed = || queue.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next_seed() {
            let problems = match judge(seed) {
                Ok(violations) => Vec::from_iter(violations.iter().map(ToString::to_string)),
                Err(problem) => vec![problem],
            };
            if let Some(first) = problems.first() {
                println!("{world}: seed {seed} fails in {} way(s), the first being: {first}", problems.len());
                failed.lock().unwrap().push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner().unwrap();
    let replay = format!("cargo test -p ottla-tests --test simulation {world}::no_seed -- --nocapture");
    assert!(failed.is_empty(), "the seeds {failed:?} fail. To replay one: OTTLA_SEED={} {replay}", failed[0]);
}

/// Fails unless two runs of one seed are the same, and those of two seeds are not.
pub(crate) fn assert_replays<Entry: PartialEq + std::fmt::Debug>(entries_of: impl Fn(u64) -> Vec<Entry>) {
    let runs = [1, 1, 2, 2, 3, 3].map(entries_of);
    for pair in runs.chunks(2) {
        let difference = pair[0].iter().zip(&pair[1]).find(|(a, b)| a != b);
        assert!(pair[0] == pair[1], "two runs part at {difference:?}");
    }
    assert!(runs[0] != runs[2]);
}
