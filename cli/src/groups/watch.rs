//! `ottla consumer-groups --describe --watch`: a live view of lag, and of how fast records come in and are consumed.

use std::{
    collections::{BTreeMap, VecDeque},
    io::Write,
    time::Duration,
};

use console::{Term, truncate_str};
use ottla::{Admin, TopicPartition, admin::PartitionLag};
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior};

use super::{Arguments, Kind, describe_consumer::lag_json};
use crate::{
    failure::Result,
    interruption::{closed_stdout, first_signal},
    output::{Output, Table, json_line, or_dash},
};

/// Groups commit every 5 s by default, so over less than this a steady rate would seem to come in bursts.
const RATE_WINDOW: Duration = Duration::from_secs(15);
const BAR_CELLS: usize = 20;

/// One offset over the last [`RATE_WINDOW`].
#[derive(Debug, Default)]
struct Trend(VecDeque<(Instant, i64)>);

impl Trend {
    /// Notes the offset, and gives how many it has moved a second.
    fn rate(&mut self, offset: Option<i64>, now: Instant) -> Option<f64> {
        // A reset starts the count afresh.
        if self.0.back().is_some_and(|&(_, last)| offset < Some(last)) {
            self.0.clear();
        }
        while self.0.get(1).is_some_and(|&(second_oldest, _)| now - second_oldest >= RATE_WINDOW) {
            self.0.pop_front();
        }
        let oldest = self.0.front().copied().filter(|&(then, _)| then < now);
        self.0.push_back((now, offset?));
        oldest.and_then(|(then, earlier)| Some((offset? - earlier) as f64 / (now - then).as_secs_f64()))
    }
}

struct Row {
    group: String,
    lag: PartitionLag,
    produced_per_second: Option<f64>,
    consumed_per_second: Option<f64>,
}

type Trends = BTreeMap<(String, TopicPartition), [Trend; 2]>;

pub(super) async fn run(arguments: &Arguments, admin: &Admin, interval: Duration, out: &mut Output) -> Result {
    let signal = first_signal()?;
    tokio::select! {
        biased;
        () = signal => Ok(()),
        () = closed_stdout() => Ok(()),
        failed = watch(arguments, admin, interval, out) => failed,
    }
}

async fn watch(arguments: &Arguments, admin: &Admin, interval: Duration, out: &mut Output) -> Result {
    let mut ticks = tokio::time::interval(interval);
    let mut trends = Trends::new();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut first = true;
    loop {
        ticks.tick().await;
        match sample(arguments, admin, &mut trends).await {
            Ok(rows) if arguments.json => json_line(out, &rows.iter().map(row_json).collect())?,
            Ok(rows) => draw(&render(&rows), out)?,
            Err(error) if first => return Err(error),
            // The view is most wanted while the cluster is in trouble.
            Err(error) => tracing::warn!("{error}"),
        }
        out.flush()?;
        first = false;
    }
}

async fn sample(arguments: &Arguments, admin: &Admin, trends: &mut Trends) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut earlier = std::mem::take(trends);
    for group in arguments.groups(Kind::Consumer, admin).await? {
        let partitions = admin.group_lag(&group).await?;
        let now = Instant::now();
        for lag in partitions {
            let key = (group.clone(), lag.partition().clone());
            let [mut end, mut committed] = earlier.remove(&key).unwrap_or_default();
            let produced_per_second = end.rate(lag.end_offset(), now);
            let consumed_per_second = committed.rate(lag.committed().map(|at| at.offset()), now);
            trends.insert(key, [end, committed]);
            rows.push(Row { group: group.clone(), lag, produced_per_second, consumed_per_second });
        }
    }
    Ok(rows)
}

fn row_json(row: &Row) -> Value {
    let mut object = lag_json(&row.lag);
    object["group"] = json!(row.group);
    object["produced_per_second"] = json!(row.produced_per_second);
    object["consumed_per_second"] = json!(row.consumed_per_second);
    object
}

/// The totals, and then a table.
fn render(rows: &[Row]) -> Vec<String> {
    let each = || rows.iter();
    let mut table = Table::default();
    let rate = |rate: Option<f64>| or_dash(rate.map(|rate| format!("{rate:.*}", usize::from(rate < 100.0))));
    let largest = each().filter_map(|row| row.lag.lag()).max().unwrap_or(0);
    let several_groups = each().any(|row| row.group != rows[0].group);
    if several_groups {
        table.fitted("GROUP", 5, each().map(|row| &row.group));
    }
    table.fitted("PARTITION", 9, each().map(|row| row.lag.partition()));
    table.fitted("LAG", 8, each().map(|row| or_dash(row.lag.lag())));
    table.fixed("", BAR_CELLS, each().map(|row| bar(row.lag.lag().unwrap_or(0), largest)));
    table.fitted("IN/S", 7, each().map(|row| rate(row.produced_per_second)));
    table.fitted("OUT/S", 7, each().map(|row| rate(row.consumed_per_second)));
    table.fitted("OFFSET", 8, each().map(|row| or_dash(row.lag.committed().map(|at| at.offset()))));
    table.fitted("END", 8, each().map(|row| or_dash(row.lag.end_offset())));
    table.fixed("CLIENT-ID", 0, each().map(|row| or_dash(row.lag.owner().map(|owner| owner.client_id()))));

    let total = |of: fn(&Row) -> Option<f64>| rate(each().filter_map(of).reduce(|a, b| a + b));
    let totals = format!(
        "{}: lag {}, in {}/s, out {}/s",
        rows.first().filter(|_| !several_groups).map_or("Total", |row| &row.group),
        each().filter_map(|row| row.lag.lag()).fold(0, i64::saturating_add),
        total(|row| row.produced_per_second),
        total(|row| row.consumed_per_second),
    );
    [totals, String::new()].into_iter().chain(table.lines()).collect()
}

/// As long against the full width as `lag` is against `largest`, in eighths of a cell. Any lag at all shows.
fn bar(lag: i64, largest: i64) -> String {
    let eighths = (lag.max(0) as f64 / largest.max(1) as f64 * (BAR_CELLS * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// Replaces the screen's content on a terminal, and appends anywhere else.
fn draw(lines: &[String], out: &mut Output) -> std::io::Result<()> {
    const HOME: &str = "\x1b[H";
    const CLEAR_REST_OF_LINE: &str = "\x1b[K";
    const CLEAR_REST_OF_SCREEN: &str = "\x1b[J";
    let terminal = Term::stdout();
    if !terminal.is_term() {
        return writeln!(out, "{}\n", lines.join("\n"));
    }
    let (height, width) = terminal.size();
    let room = usize::from(height).saturating_sub(2).max(1);
    let hidden = (lines.len() > room).then(|| format!("and {} more partitions", lines.len() - room));
    write!(out.unescaped(), "{HOME}")?;
    for line in lines.iter().take(room).chain(&hidden) {
        write!(out, "{}", truncate_str(line, usize::from(width).saturating_sub(1), ""))?;
        writeln!(out.unescaped(), "{CLEAR_REST_OF_LINE}")?;
    }
    write!(out.unescaped(), "{CLEAR_REST_OF_SCREEN}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_covers_the_window_and_starts_afresh_after_a_reset() {
        let start = Instant::now();
        let mut trend = Trend::default();
        let mut rate = |seconds, offset| trend.rate(offset, start + Duration::from_secs(seconds));
        assert_eq!((rate(0, None), rate(1, Some(0)), rate(6, Some(50))), (None, None, Some(10.0)));
        assert_eq!((rate(11, Some(50)), rate(21, Some(50))), (Some(5.0), Some(0.0)));
        assert_eq!((rate(22, Some(3)), rate(24, Some(7))), (None, Some(2.0)));
    }

    #[test]
    fn a_bar_is_in_proportion_and_shows_the_smallest_lag() {
        assert_eq!([bar(0, 0), bar(-5, 10), bar(1, 1_000_000), bar(1, 8)], ["", "", "▏", "██▌"]);
        assert_eq!(bar(i64::MAX, i64::MAX).chars().count(), BAR_CELLS);
    }
}
