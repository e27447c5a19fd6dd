//! The one error type of this crate.

use std::{fmt, sync::Arc};

use ottla_protocol::{ErrorCode, TopicPartition};

use crate::handler_error::{BoxError, FailureKind, HandlerError};

/// The result of a call that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting has an unknown name or a bad value, or conflicts with another.
    Settings,
    /// An argument cannot be used, such as an invalid topic name or a partition that is not assigned.
    InvalidInput,
    /// A broker could not be reached, or its connection broke.
    Connection,
    /// A broker or an identity provider refused the credentials, or a certificate cannot be trusted.
    Authentication,
    /// The provider of a token or a password failed for now.
    Credentials,
    /// The user is known, and has no ACL for this. [`Error::code`] says for what kind of resource.
    Authorization,
    /// The peer does not speak Kafka's protocol, or no version of it that this client does.
    Protocol,
    /// A deadline passed. The message and [`Error::get_ref`] give the last thing that failed.
    Timeout,
    /// The producer's `buffer.memory` is used up.
    BufferFull,
    /// A record is larger than the producer or the topic allows.
    RecordTooLarge,
    /// The application discarded a record before it was sent.
    Discarded,
    /// A topic or partition does not exist.
    UnknownTopicOrPartition,
    /// A broker refused a request for another reason, which [`Error::code`] gives.
    Broker,
    /// A fetched batch cannot be read.
    CorruptBatch,
    /// A partition has no valid offset to read from, and `auto.offset.reset` is `none`.
    NoOffset,
    /// The offsets to commit are from before their partition was lost, reassigned or sought.
    StaleOffsets,
    /// A [`Message`](crate::Message) was dropped without being acknowledged, or a partition's stream before its end.
    Unacknowledged,
    /// A [`ShareMessage`](crate::ShareMessage)'s lock has expired or ended, so its acknowledgement counts for nothing.
    LockLost,
    /// A [`ShareMessage`](crate::ShareMessage)'s acknowledgement was sent, and whether it is stored is unknown.
    AcknowledgementUnknown,
    /// The application's own handler or assignor failed. [`Error::get_ref`] gives its error.
    Application,
    /// A transaction is aborted: no reader at `read_committed` will ever see any of it.
    TransactionAborted,
    /// A commit went unanswered, so the transaction is either wholly committed or wholly aborted, and which is unknown.
    TransactionUnknown,
    /// A transactional producer or a static member has been replaced, and is of no further use. See [`Error::is_fenced`].
    Fenced,
    /// The producer or consumer is closed, or its background task has ended.
    Closed,
}

/// An error. Its message says what failed, where, why, and what to try.
///
/// As with [`std::io::Error`], the message includes that of the wrapped error, which [`get_ref`](Self::get_ref) gives.
/// [`source`](std::error::Error::source) skips whatever the message already says, so a report prints each cause once.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    code: Option<ErrorCode>,
    partition: Option<TopicPartition>,
    may_have_been_written: bool,
    must_abort: bool,
    /// The application said that its own failure will pass.
    is_transient: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The code that a broker answered with, if one did.
    pub fn code(&self) -> Option<ErrorCode> {
        self.0.code
    }

    /// The partition concerned, if the error is about a single one.
    pub fn partition(&self) -> Option<&TopicPartition> {
        self.0.partition.as_ref()
    }

    /// Whether the same call may succeed later. Before sending a record again, see
    /// [`may_have_been_written`](Self::may_have_been_written).
    ///
    /// For an error in a transaction, it says whether a new transaction with the same content may succeed.
    pub fn is_retriable(&self) -> bool {
        match self.kind() {
            ErrorKind::Connection | ErrorKind::Credentials | ErrorKind::Timeout | ErrorKind::BufferFull => true,
            ErrorKind::TransactionUnknown | ErrorKind::Fenced => false,
            ErrorKind::LockLost | ErrorKind::AcknowledgementUnknown => false,
            ErrorKind::Application => self.0.is_transient,
            ErrorKind::TransactionAborted => {
                self.cause().is_none_or(|cause| cause.is_retriable() || cause.ends_only_its_transaction())
            }
            _ => {
                self.code().is_some_and(ErrorCode::is_retriable)
                    || (self.must_abort() && self.ends_only_its_transaction())
            }
        }
    }

    fn ends_only_its_transaction(&self) -> bool {
        const CODES: [ErrorCode; 5] = [
            ErrorCode::TRANSACTION_ABORTABLE,
            ErrorCode::INVALID_TXN_STATE,
            ErrorCode::INVALID_PRODUCER_EPOCH,
            ErrorCode::UNKNOWN_PRODUCER_ID,
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
        ];
        !self.is_fenced()
            && (self.kind() == ErrorKind::StaleOffsets || self.code().is_some_and(|code| CODES.contains(&code)))
    }

    /// Whether this error means that the open transaction can now only be aborted.
    pub fn must_abort(&self) -> bool {
        self.0.must_abort
    }

    /// Whether another producer has taken this one's transactional id, or the coordinator has timed it out or let
    /// its id expire. For a consumer: whether another has taken its `group.instance.id`.
    pub fn is_fenced(&self) -> bool {
        self.kind() == ErrorKind::Fenced
            || matches!(self.code(), Some(ErrorCode::PRODUCER_FENCED | ErrorCode::INVALID_PRODUCER_ID_MAPPING))
            || self.cause().is_some_and(Self::is_fenced)
    }

    /// The error that this one wraps, such as a handler's own or an [`std::io::Error`], to downcast.
    pub fn get_ref(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.0.source.as_deref()
    }

    fn cause(&self) -> Option<&Self> {
        self.get_ref()?.downcast_ref()
    }

    /// Whether the broker may have stored the record, or applied the request, despite this error.
    pub fn may_have_been_written(&self) -> bool {
        self.0.may_have_been_written
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details {
            kind,
            message,
            code: None,
            partition: None,
            may_have_been_written: false,
            must_abort: false,
            is_transient: false,
            source: None,
        }))
    }

    /// A broker's refusal of `what`, with the broker's own explanation if it gave one.
    pub(crate) fn refused(what: impl fmt::Display, code: ErrorCode, explanation: Option<&str>) -> Self {
        let kind = match code {
            ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => ErrorKind::RecordTooLarge,
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID => ErrorKind::UnknownTopicOrPartition,
            ErrorCode::SASL_AUTHENTICATION_FAILED
            | ErrorCode::UNSUPPORTED_SASL_MECHANISM
            | ErrorCode::ILLEGAL_SASL_STATE => ErrorKind::Authentication,
            ErrorCode::TOPIC_AUTHORIZATION_FAILED
            | ErrorCode::GROUP_AUTHORIZATION_FAILED
            | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
            | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => ErrorKind::Authorization,
            _ => ErrorKind::Broker,
        };
        let explanation = explanation.filter(|text| !text.is_empty()).or(advice(code));
        let explanation = explanation.map(|text| format!(" ({text})")).unwrap_or_default();
        Self::new(kind, format!("the broker refused {what} with {code}{explanation}")).with(|d| d.code = Some(code))
    }

    /// The error of a call that finds its producer's or consumer's task gone.
    pub(crate) fn task_ended(owner: &str) -> Self {
        let message = format!("the {owner}'s background task has ended: it panicked, or its tokio runtime shut down");
        Self::new(ErrorKind::Closed, message)
    }

    /// The application's own failure, which is retriable if it is a transient [`HandlerError`].
    pub(crate) fn application(what: &str, cause: BoxError) -> Self {
        let (kind, cause) = HandlerError::open(cause);
        let error = Self::new(ErrorKind::Application, what).caused_by_boxed(cause);
        error.with(|details| details.is_transient = kind == Some(FailureKind::Transient))
    }

    /// The outcome of a commit that did not succeed.
    pub(crate) fn ended_transaction(kind: ErrorKind, message: &str, cause: Error) -> Self {
        Self::new(kind, message).after(Some(cause)).possibly_written(kind == ErrorKind::TransactionUnknown)
    }

    /// Sets [`must_abort`](Self::must_abort).
    pub(crate) fn requiring_abort(self) -> Self {
        self.with(|details| details.must_abort = true)
    }

    /// Turns a refusal of a member's generation into `StaleOffsets`, since either way its partitions may have moved.
    pub(crate) fn stale_if_superseded(self) -> Self {
        match self.code() {
            Some(
                ErrorCode::UNKNOWN_MEMBER_ID
                | ErrorCode::ILLEGAL_GENERATION
                | ErrorCode::REBALANCE_IN_PROGRESS
                | ErrorCode::STALE_MEMBER_EPOCH
                | ErrorCode::FENCED_MEMBER_EPOCH,
            ) => {
                let message = "the group does not count this consumer as the partition's owner";
                Self::new(ErrorKind::StaleOffsets, message).after(Some(self))
            }
            _ => self,
        }
    }

    /// The error for offsets whose token is no longer their partition's.
    pub(crate) fn stale_offsets(partition: &TopicPartition) -> Self {
        let message =
            format!("cannot commit {partition}: it was lost, reassigned or sought after these records were read");
        Self::new(ErrorKind::StaleOffsets, message).in_partition(partition)
    }

    fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.caused_by_boxed(Box::new(cause))
    }

    pub(crate) fn caused_by_boxed(self, cause: BoxError) -> Self {
        self.with(|details| {
            details.message = format!("{}: {cause}", details.message);
            details.source = Some(cause.into());
        })
    }

    /// Adds the last failure before this one, if there was any, and takes its code.
    pub(crate) fn after(self, last: Option<Error>) -> Self {
        match last {
            Some(last) => self.with(|details| details.code = last.code()).caused_by(last),
            None => self,
        }
    }

    pub(crate) fn context(self, what: impl fmt::Display) -> Self {
        self.with(|details| details.message = format!("{what}: {}", details.message))
    }

    pub(crate) fn in_partition(self, partition: &TopicPartition) -> Self {
        self.with(|details| details.partition = Some(partition.clone()))
    }

    pub(crate) fn possibly_written(self, possibly: bool) -> Self {
        self.with(|details| details.may_have_been_written = possibly)
    }
}

fn advice(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        ErrorCode::MESSAGE_TOO_LARGE => "it exceeds the topic's max.message.bytes",
        ErrorCode::RECORD_LIST_TOO_LARGE => "it exceeds the topic's segment.bytes",
        ErrorCode::INVALID_SESSION_TIMEOUT => {
            "session.timeout.ms must lie between the broker's group.min.session.timeout.ms and \
             group.max.session.timeout.ms"
        }
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL => {
            "the group's members have no partition.assignment.strategy in common with this one"
        }
        ErrorCode::FENCED_INSTANCE_ID => "another consumer has joined with this group.instance.id",
        ErrorCode::INVALID_TRANSACTION_TIMEOUT => {
            "transaction.timeout.ms exceeds the broker's transaction.max.timeout.ms"
        }
        ErrorCode::INVALID_PRODUCER_ID_MAPPING => "the transactional id has expired, so a new producer is needed",
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => "the user lacks an ACL on the topic",
        ErrorCode::GROUP_AUTHORIZATION_FAILED => "the user lacks an ACL on the group",
        ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => "the user lacks an ACL on the transactional id",
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED => "the user lacks an ACL on the cluster, or to produce, on any topic",
        ErrorCode::NOT_ENOUGH_REPLICAS => "fewer replicas are in sync than min.insync.replicas",
        _ => return None,
    })
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let mut causes = std::iter::successors(self.get_ref()?.source(), |&cause| cause.source());
        causes.find(|cause| !self.0.message.contains(&cause.to_string()))
    }
}
