//! The producer's `buffer.memory`. The free bytes and the bytes of all allocations always add up to that setting.

/// The bytes that one batch is charged for.
#[derive(Debug, Default)]
pub(super) struct Allocation {
    bytes: usize,
}

impl Allocation {
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

/// It only counts bytes. The memory itself comes from the allocator.
#[derive(Debug)]
pub(super) struct BufferPool {
    free_bytes: usize,
    has_released: bool,
}

impl BufferPool {
    pub(super) fn new(capacity_bytes: usize) -> Self {
        Self { free_bytes: capacity_bytes, has_released: false }
    }

    #[inline]
    pub(super) fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    /// Sets an allocation to `bytes`, or to as much of that as is free.
    pub(super) fn resize(&mut self, allocation: &mut Allocation, bytes: usize) {
        let available = self.free_bytes + allocation.bytes;
        allocation.bytes = bytes.min(available);
        self.free_bytes = available - allocation.bytes;
    }

    pub(super) fn release(&mut self, allocation: Allocation) {
        self.free_bytes += allocation.bytes;
        self.has_released = true;
    }

    /// Whether memory was released since the last call, so that callers who wait for it should try again.
    pub(super) fn take_released(&mut self) -> bool {
        std::mem::take(&mut self.has_released)
    }
}
