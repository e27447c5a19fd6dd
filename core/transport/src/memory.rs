//! A network of in-memory pipes, which carry the same bytes as TCP would.

use std::{collections::BTreeMap, fmt, io, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::io::DuplexStream;

use crate::{Address, ByteStream, Connector};

/// How far a writer may run ahead of its reader. A pipe allocates only what it comes to hold.
const PIPE_BYTES: usize = 512 << 10;

type Accept = dyn Fn(DuplexStream) -> bool + Send + Sync;

/// A private network. Clones are the same network, and it outlives its listeners, so a broker can restart in it.
#[derive(Clone, Default)]
pub struct MemoryNetwork {
    listeners: Arc<Mutex<BTreeMap<Address, Arc<Accept>>>>,
}

impl MemoryNetwork {
    /// A network in which nobody listens.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each pipe that is opened to `address` to `accept`, which says whether it took it. It takes the place of any
    /// earlier listener there, and lasts as long as the network, so it should not keep its server alive.
    pub fn listen(&self, address: Address, accept: impl Fn(DuplexStream) -> bool + Send + Sync + 'static) {
        self.listeners.lock().insert(address, Arc::new(accept));
    }
}

impl fmt::Debug for MemoryNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryNetwork").finish_non_exhaustive()
    }
}

#[async_trait]
impl Connector for MemoryNetwork {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn ByteStream>> {
        let accept = self.listeners.lock().get(&Address::new(host, port)).cloned();
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        match accept.is_some_and(|accept| accept(theirs)) {
            true => Ok(Box::new(ours)),
            false => Err(io::Error::new(io::ErrorKind::ConnectionRefused, "the embedded broker is not running")),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn an_address_refuses_while_nobody_listens_and_works_again_afterwards() {
        let network = MemoryNetwork::new();
        network.listen(Address::new("node", 1), |_| false);
        let refusal = network.connect("node", 1).await.err().unwrap();
        assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);

        let (sender, accepted) = std::sync::mpsc::channel();
        network.listen(Address::new("node", 1), move |pipe| sender.send(pipe).is_ok());
        network.connect("node", 1).await.unwrap().write_u8(7).await.unwrap();
        assert_eq!(accepted.try_recv().unwrap().read_u8().await.unwrap(), 7);
    }
}
