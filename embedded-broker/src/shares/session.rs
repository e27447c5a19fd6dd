//! One member's share session on one node. It ends with the connection that opened it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_protocol::{
    ErrorCode,
    messages::share_fetch::{CLOSING_EPOCH, OPENING_EPOCH, next_epoch},
};
use parking_lot::Mutex;

use super::{SharePartition, Shares};
use crate::metadata::PartitionId;

/// The most partitions in one session, so that a client cannot fill the memory with made-up ones.
const MAX_PARTITIONS: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SessionKey {
    pub(crate) group: Arc<str>,
    pub(crate) member: Arc<str>,
}

#[derive(Debug)]
pub(crate) struct ShareSession {
    shares: Arc<Shares>,
    key: SessionKey,
    /// `None` once it is closed or replaced.
    state: Mutex<Option<SessionState>>,
}

#[derive(Debug, Default)]
struct SessionState {
    next_epoch: i32,
    /// The partitions to acquire from.
    fetched: BTreeSet<PartitionId>,
    /// Those in which the member may hold locks, even if it no longer fetches them.
    used: BTreeMap<PartitionId, Arc<SharePartition>>,
    fetch_count: usize,
}

/// The sessions that one connection has opened. Dropping it closes them.
#[derive(Debug, Default)]
pub(crate) struct ConnectionSessions(Vec<Arc<ShareSession>>);

impl Drop for ConnectionSessions {
    fn drop(&mut self) {
        for session in &self.0 {
            session.close();
        }
    }
}

impl Shares {
    /// Opens a session. If the member has one, the new one takes over its locks.
    pub(crate) fn open_session(
        self: &Arc<Self>,
        key: SessionKey,
        connection: &mut ConnectionSessions,
    ) -> Result<Arc<ShareSession>, ErrorCode> {
        let mut sessions = self.sessions.lock();
        let replaced = sessions.get(&key).and_then(|session| session.upgrade()?.state.lock().take());
        if replaced.is_none() && sessions.len() >= self.node.settings().shares.max_sessions {
            return Err(ErrorCode::SHARE_SESSION_LIMIT_REACHED);
        }
        let used = replaced.map(|state| state.used).unwrap_or_default();
        for partition in used.values() {
            partition.attach();
        }
        let state = SessionState { next_epoch: next_epoch(OPENING_EPOCH), used, ..SessionState::default() };
        let session = Arc::new(ShareSession { shares: self.clone(), key: key.clone(), state: Mutex::new(Some(state)) });
        sessions.insert(key, Arc::downgrade(&session));
        connection.0.retain(|session| session.state.lock().is_some());
        connection.0.push(session.clone());
        Ok(session)
    }

    /// The session that a request with this `epoch` goes on with, or closes.
    pub(crate) fn continue_session(&self, key: &SessionKey, epoch: i32) -> Result<Arc<ShareSession>, ErrorCode> {
        let session = self.sessions.lock().get(key).and_then(|session| session.upgrade());
        let session = session.ok_or(ErrorCode::SHARE_SESSION_NOT_FOUND)?;
        session.with_state(|state| match epoch {
            CLOSING_EPOCH => Ok(()),
            _ if epoch != state.next_epoch => Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH),
            _ => {
                state.next_epoch = next_epoch(epoch);
                Ok(())
            }
        })?;
        Ok(session)
    }
}

impl ShareSession {
    pub(crate) fn key(&self) -> &SessionKey {
        &self.key
    }

    fn with_state<T>(&self, visit: impl FnOnce(&mut SessionState) -> Result<T, ErrorCode>) -> Result<T, ErrorCode> {
        visit(self.state.lock().as_mut().ok_or(ErrorCode::SHARE_SESSION_NOT_FOUND)?)
    }

    /// Changes what the session fetches, and returns that. Each fetch begins at another partition, so that none starves.
    pub(crate) fn begin_fetch(
        &self,
        added: impl Iterator<Item = PartitionId>,
        forgotten: impl Iterator<Item = PartitionId>,
    ) -> Result<Vec<PartitionId>, ErrorCode> {
        self.with_state(|state| {
            state.fetched.extend(added);
            for id in forgotten {
                state.fetched.remove(&id);
            }
            if state.fetched.len() > MAX_PARTITIONS {
                state.fetched.clear();
                return Err(ErrorCode::INVALID_REQUEST);
            }
            let mut fetched = Vec::from_iter(state.fetched.iter().copied());
            let first = state.fetch_count.checked_rem(fetched.len()).unwrap_or(0);
            fetched.rotate_left(first);
            state.fetch_count = state.fetch_count.wrapping_add(1);
            Ok(fetched)
        })
    }

    /// Fails unless this node leads the partition, and the session is still open.
    pub(crate) fn partition(&self, id: PartitionId) -> Result<Arc<SharePartition>, ErrorCode> {
        self.with_state(|state| {
            if let Some(partition) = state.used.get(&id).filter(|partition| partition.is_current()) {
                return Ok(partition.clone());
            }
            let partition = self.shares.partition(&self.key.group, id)?;
            state.used.insert(id, partition.clone());
            Ok(partition)
        })
    }

    /// Releases all that the member holds here, unless another session has taken over.
    pub(crate) fn close(&self) {
        let mut sessions = self.shares.sessions.lock();
        let Some(state) = self.state.lock().take() else { return };
        sessions.remove(&self.key);
        for partition in state.used.values() {
            partition.release(self.key.member.clone());
        }
        self.shares.let_go(&self.key.group, state.used);
    }
}
