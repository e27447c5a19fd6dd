//! The latest snapshot that one node, or the controller, has.

use std::sync::Arc;

use tokio::sync::watch;

use super::MetadataImage;

/// Clones share the snapshot.
#[derive(Debug, Clone)]
pub(crate) struct MetadataCache(watch::Sender<Arc<MetadataImage>>);

impl MetadataCache {
    pub(crate) fn new(image: Arc<MetadataImage>) -> Self {
        Self(watch::Sender::new(image))
    }

    pub(crate) fn image(&self) -> Arc<MetadataImage> {
        self.0.borrow().clone()
    }

    /// Replaces the snapshot. Readers wait while `prepare` runs, so that no request sees a topic whose replicas do not
    /// exist yet. `prepare` must not read this cache.
    pub(crate) fn replace(&self, image: Arc<MetadataImage>, prepare: impl FnOnce()) {
        self.0.send_modify(|current| {
            prepare();
            *current = image;
        });
    }

    /// Waits until the snapshot has at least this version.
    pub(crate) async fn wait_for_version(&self, version: u64) {
        // The wait cannot fail, since `self` is the sender.
        let _ = self.0.subscribe().wait_for(|image| image.version() >= version).await;
    }
}
