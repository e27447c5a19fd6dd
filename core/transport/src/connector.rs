//! Opening a byte stream to a broker.

use std::{fmt::Debug, io, net::SocketAddr, time::Duration};

use async_trait::async_trait;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpSocket, TcpStream},
};

/// Without this, the first probe would come after the system's default of two hours, long after a NAT forgot us.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
/// How long one of a name's addresses may stay silent before the next is tried.
const FALLBACK_AFTER: Duration = Duration::from_secs(3);
/// The most that a socket takes beyond what it has sent. Linux would otherwise take megabytes at once, and on a slow
/// link nothing would show that a request is still on its way. It does not limit the bytes in flight.
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 256 << 10;

/// A two-way stream of bytes.
pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> ByteStream for T {}

/// Opens streams to brokers, both to bootstrap addresses and to those that the cluster advertises.
#[async_trait]
pub trait Connector: Debug + Send + Sync + 'static {
    /// Opens a stream. The caller sets the deadline, by dropping the future.
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn ByteStream>>;
}

/// Dials TCP. It resolves the name anew on every call, and tries each of its addresses.
#[derive(Debug, Clone, Default)]
pub struct TcpConnector {
    /// Whether to probe an idle connection.
    pub keepalive: bool,
    /// Whether to leave Nagle's algorithm on.
    pub nagle: bool,
    /// `None` leaves the system to tune the buffer.
    pub send_buffer_bytes: Option<u32>,
    /// `None` leaves the system to tune the buffer.
    pub receive_buffer_bytes: Option<u32>,
}

impl TcpConnector {
    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_nodelay(!self.nagle)?;
        if self.keepalive {
            SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
        }
        #[cfg(target_os = "linux")]
        if self.send_buffer_bytes.is_none() {
            // Some sandboxes lack the option, and the connection works without it.
            let _ = SockRef::from(&socket).set_tcp_notsent_lowat(UNSENT_BYTES);
        }
        if let Some(bytes) = self.send_buffer_bytes {
            socket.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = self.receive_buffer_bytes {
            socket.set_recv_buffer_size(bytes)?;
        }
        socket.connect(address).await
    }
}

#[async_trait]
impl Connector for TcpConnector {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn ByteStream>> {
        let mut addresses: Vec<_> = tokio::net::lookup_host((host, port)).await?.collect();
        let last = addresses.pop().ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "the name has no address"))?;
        for address in addresses {
            if let Ok(Ok(stream)) = tokio::time::timeout(FALLBACK_AFTER, self.dial(address)).await {
                return Ok(Box::new(stream));
            }
        }
        Ok(Box::new(self.dial(last).await?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn socket_options_reach_the_socket() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        for on in [false, true] {
            let connector = TcpConnector { keepalive: on, nagle: on, ..TcpConnector::default() };
            let stream = connector.dial(listener.local_addr().unwrap()).await.unwrap();
            assert_eq!((SockRef::from(&stream).keepalive().unwrap(), stream.nodelay().unwrap()), (on, !on));
        }
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_socket_takes_little_more_than_its_peer_does() {
        let listener = TcpSocket::new_v4().unwrap();
        listener.set_recv_buffer_size(64 << 10).unwrap();
        listener.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let listener = listener.listen(1).unwrap();
        let stream = TcpConnector::default().dial(listener.local_addr().unwrap()).await.unwrap();
        stream.writable().await.unwrap();
        let taken: usize = std::iter::from_fn(|| stream.try_write(&[0; 4096]).ok()).sum();
        assert!((1..1 << 20).contains(&taken), "{taken}");
    }
}
