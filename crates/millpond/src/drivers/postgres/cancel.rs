//! Stopping a statement, over a socket of its own.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;

use super::dial::{Endpoint, Socket};
use super::tap::{Seen, poll_hang_up};
use crate::error::{Error, ErrorKind, Result};
use crate::sql::driver::{BoxFuture, Canceller};

const CANCEL_REQUEST: u32 = 80_877_102;

pub(super) struct PgCanceller {
    pub(super) endpoint: Endpoint,
    pub(super) seen: Arc<Seen>,
}

/// Breaks the link if dropped while a request may still be on its way to a later statement.
struct Unconfirmed<'a>(Option<&'a Seen>);

impl Drop for Unconfirmed<'_> {
    fn drop(&mut self) {
        if let Some(seen) = self.0 {
            seen.protocol().broken = true;
        }
    }
}

impl PgCanceller {
    /// The packet to send, if there is anything to stop.
    fn request(&self) -> Option<Vec<u8>> {
        let protocol = self.seen.protocol();
        let key = protocol.cancel_key();
        let length = u32::try_from(key.len() + 8).ok()?;
        protocol
            .cancellable()
            .then(|| [&length.to_be_bytes(), &CANCEL_REQUEST.to_be_bytes(), key].concat())
    }
}

/// The server hangs up once it has signalled the session. PgBouncer drops a request whose sender
/// hangs up first.
async fn deliver(socket: &mut Socket, request: &[u8]) -> io::Result<()> {
    socket.write_all(request).await?;
    socket.flush().await?;
    poll_fn(|cx| poll_hang_up(socket, cx)).await
}

impl Canceller for PgCanceller {
    fn cancel(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if !self.seen.protocol().cancellable() {
                return Ok(());
            }
            let mut socket = self.endpoint.open().await?;
            // The statement may have ended, and a COMMIT begun, during the connect.
            let Some(request) = self.request() else { return Ok(()) };
            let mut unconfirmed = Unconfirmed(Some(&self.seen));
            deliver(&mut socket, &request).await.map_err(|error| {
                let message = format!("could not cancel a statement on {}: {error}", self.endpoint);
                Error::new(ErrorKind::Connect, message).with_source(error)
            })?;
            unconfirmed.0 = None;
            Ok(())
        })
    }
}
