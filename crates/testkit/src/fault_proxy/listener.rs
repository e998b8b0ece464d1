//! Takes in the proxy's new connections.

use std::future::pending;
use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::sync::mpsc as blocking;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::{NewConnections, Shared, relay};
use crate::eventually::block_until;
use crate::free_port;

pub(super) enum Request {
    /// Takes in the connections that clients have made so far, then changes the mode.
    Settle {
        mode: Option<NewConnections>,
        done: blocking::Sender<()>,
    },
    Stop,
}

pub(super) fn bind_free_port() -> (Socket, u16) {
    bind_patiently(free_port)
}

fn bind_patiently(choose_port: impl Fn() -> u16) -> (Socket, u16) {
    let mut bound = None;
    block_until("the proxy's port is free", || {
        let port = choose_port();
        bound = bind(port).ok().map(|socket| (socket, port));
        bound.is_some()
    });
    bound.expect("the wait ends with a socket")
}

fn bind(port: u16) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
    socket.listen(1024)?;
    Ok(socket)
}

pub(super) async fn serve(
    socket: Socket,
    port: u16,
    upstream: u16,
    shared: Shared,
    mut inbox: mpsc::UnboundedReceiver<Request>,
) {
    let register = |socket: Socket| TcpListener::from_std(socket.into()).expect("listen");
    let mut listener = Some(register(socket));
    let mut mode = NewConnections::Pass;
    loop {
        let request = tokio::select! {
            request = inbox.recv() => request,
            client = accept(listener.as_ref()) => {
                if let Ok(client) = client {
                    relay::spawn(client, mode, upstream, &shared);
                }
                continue;
            }
        };
        let Some(Request::Settle { mode: next, done }) = request else { return };
        // Asks the system, since the runtime may not have heard of the latest connections yet.
        while let Some(Ok((client, _))) = listener.as_ref().map(|l| SockRef::from(l).accept()) {
            relay::spawn(client, mode, upstream, &shared);
        }
        mode = next.unwrap_or(mode);
        if mode != NewConnections::Refuse {
            listener.get_or_insert_with(|| register(bind_patiently(|| port).0));
        } else if let Some(listener) = listener.take() {
            // A child that another thread has just forked would keep it listening.
            let _ = SockRef::from(&listener).shutdown(Shutdown::Both);
        }
        let _ = done.send(());
    }
}

async fn accept(listener: Option<&TcpListener>) -> io::Result<Socket> {
    let Some(listener) = listener else { return pending().await };
    Ok(listener.accept().await?.0.into_std()?.into())
}
