//! W3C Trace Context in records' headers.

use std::{fmt, str::FromStr};

use crate::{Error, ErrorKind, Record, RecordRef};

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";

/// The span that a record was sent from, in the `traceparent` and `tracestate` headers that OpenTelemetry uses.
///
/// It prints as, and parses from, the value of `traceparent`.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// # let producer = client.producer().build().await?;
/// # let mut consumer = client.consumer().assign([("orders", 0)]).auto_offset_reset(ottla::OffsetReset::Earliest).build().await?;
/// use ottla::{Record, telemetry::TraceContext};
///
/// let context: TraceContext = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01".parse()?;
/// producer.send(Record::to("orders").value("v").trace_context(&context)).await?;
///
/// for record in &consumer.poll().await? {
///     assert_eq!(TraceContext::of(record).as_ref(), Some(&context));
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TraceContext {
    trace_id: u128,
    span_id: u64,
    flags: u8,
    state: String,
}

impl TraceContext {
    /// The context of a span. It is `None` if an id is zero, as it is when nothing is being traced.
    pub fn new(trace_id: u128, span_id: u64, is_sampled: bool) -> Option<Self> {
        (trace_id != 0 && span_id != 0).then(|| Self {
            trace_id,
            span_id,
            flags: is_sampled.into(),
            state: String::new(),
        })
    }

    /// Adds the vendors' data of `tracestate`.
    #[must_use]
    pub fn with_state(self, state: impl Into<String>) -> Self {
        Self { state: state.into(), ..self }
    }

    /// What a record carries, unless that is nothing or malformed. Of several, the last counts.
    pub fn of<'a>(record: impl Into<RecordRef<'a>>) -> Option<Self> {
        let mut parent = None;
        let mut state = None;
        for header in record.into().headers() {
            match header.key() {
                // An earlier context, which was copied along, takes its state with it.
                PARENT if parent.replace(header.value()).is_some() => state = None,
                STATE => state = header.value(),
                _ => {}
            }
        }
        let context: Self = str::from_utf8(parent??).ok()?.parse().ok()?;
        Some(context.with_state(state.and_then(|state| str::from_utf8(state).ok()).unwrap_or_default()))
    }

    /// The id of the whole trace.
    pub fn trace_id(&self) -> u128 {
        self.trace_id
    }

    /// The id of the sender's span.
    pub fn span_id(&self) -> u64 {
        self.span_id
    }

    /// Whether the sender may have recorded the trace.
    pub fn is_sampled(&self) -> bool {
        self.flags & 1 != 0
    }

    /// The value of `tracestate`, which may be empty.
    pub fn state(&self) -> &str {
        &self.state
    }
}

impl fmt::Display for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, self.flags)
    }
}

impl FromStr for TraceContext {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut fields = text.trim().split('-');
        let mut hex = |digits: usize| {
            let is_hex = |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|field| field.len() == digits).filter(is_hex)?, 16).ok()
        };
        let context = match (hex(2), hex(32), hex(16), hex(2)) {
            // A later version may have more fields.
            (Some(version @ ..0xff), Some(trace_id), Some(span_id), Some(flags))
                if version > 0 || fields.next().is_none() =>
            {
                Self::new(trace_id, span_id as u64, false).map(|context| Self { flags: flags as u8, ..context })
            }
            _ => None,
        };
        context.ok_or_else(|| Error::new(ErrorKind::InvalidInput, format!("{text:.80?} is not a W3C traceparent")))
    }
}

impl Record<'_> {
    /// Adds the headers by which a consumer can continue this trace. See [`TraceContext`].
    pub fn trace_context(self, context: &TraceContext) -> Self {
        let record = self.header(PARENT, context.to_string());
        if context.state.is_empty() { record } else { record.header(STATE, context.state.clone()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_read() {
        let good = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
        let context: TraceContext = good.parse().unwrap();
        assert_eq!(
            (context.span_id(), context.is_sampled(), context.to_string()),
            (0xf0_67aa_0ba9_02b7, true, good.into())
        );
        assert_eq!(format!("01{}-more", &good[2..]).parse::<TraceContext>().unwrap(), context);
        for bad in [
            good.to_uppercase(),
            format!("{good}-more"),
            good.replacen("00", "ff", 1),
            good.replace("00f067aa0ba902b7", "0000000000000000"),
            good.replace("-00f0", "-+0f0"),
            good[..40].to_owned(),
        ] {
            assert!(bad.parse::<TraceContext>().is_err(), "{bad}");
        }
    }
}
