use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use testkit::{FaultProxy, NewConnections, eventually};

/// A proxy to an echo server, and the bytes which that server receives.
fn proxied_echo() -> (FaultProxy, Receiver<u8>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = FaultProxy::start(listener.local_addr().unwrap().port());
    let (record, received) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let record = record.clone();
            thread::spawn(move || {
                let mut byte = [0];
                while stream.read_exact(&mut byte).is_ok() {
                    let _ = (record.send(byte[0]), stream.write_all(&byte));
                }
            });
        }
    });
    (proxy, received)
}

fn dial(proxy: &FaultProxy) -> io::Result<TcpStream> {
    TcpStream::connect(("127.0.0.1", proxy.port()))
}

fn echo(mut stream: &TcpStream, byte: u8) -> Result<(), ErrorKind> {
    let mut reply = [0];
    stream.write_all(&[byte]).and_then(|()| stream.read_exact(&mut reply)).map_err(|e| e.kind())?;
    assert_eq!(reply, [byte]);
    Ok(())
}

fn is_silent(stream: &TcpStream) -> bool {
    stream.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    echo(stream, b's') == Err(ErrorKind::WouldBlock)
}

#[tokio::test]
async fn counts_connections_and_round_trips() {
    let (proxy, _) = proxied_echo();
    let streams = [dial(&proxy).unwrap(), dial(&proxy).unwrap()];
    for stream in [0, 1, 0, 0, 1] {
        echo(&streams[stream], b'a').unwrap();
    }
    assert_eq!((proxy.accepted(), proxy.open(), proxy.round_trips()), (2, 2, 3));
    drop(streams);
    eventually("both are closed", async || proxy.open() == 0).await;
    assert_eq!(proxy.peak_open(), 2);
}

#[test]
fn breaks_present_connections_only() {
    let (proxy, received) = proxied_echo();
    let mut stream = dial(&proxy).unwrap();
    proxy.cut();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);

    let mut stream = dial(&proxy).unwrap();
    proxy.reset();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);

    let stream = dial(&proxy).unwrap();
    proxy.reset_on_next_use();
    assert_eq!(echo(&stream, b'r'), Err(ErrorKind::ConnectionReset));

    let stream = dial(&proxy).unwrap();
    proxy.silence();
    assert!(is_silent(&stream));

    echo(&dial(&proxy).unwrap(), b'a').unwrap();
    assert_eq!(received.try_iter().collect::<Vec<_>>(), b"a");
}

#[test]
fn breaks_new_connections_only() {
    let (proxy, _) = proxied_echo();
    let present = dial(&proxy).unwrap();
    proxy.new_connections(NewConnections::Refuse);
    assert_eq!(dial(&proxy).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    proxy.new_connections(NewConnections::Reset);
    assert!(dial(&proxy).and_then(|mut stream| stream.read(&mut [0])).is_err());
    proxy.new_connections(NewConnections::Silent);
    assert!(is_silent(&dial(&proxy).unwrap()));
    echo(&present, b'a').unwrap();
    assert_eq!((proxy.attempted(), proxy.accepted()), (3, 1));
}

#[test]
fn delays_connects_and_replies() {
    let (proxy, _) = proxied_echo();
    let delay = Duration::from_millis(40);
    proxy.new_connections(NewConnections::Delay(delay));
    proxy.delay(delay);
    let start = Instant::now();
    echo(&dial(&proxy).unwrap(), b'a').unwrap();
    assert!(start.elapsed() >= 2 * delay);
}

#[test]
fn loses_the_reply_to_a_delivered_request_once() {
    let (proxy, received) = proxied_echo();
    proxy.cut_after_forwarding("x");
    let stream = dial(&proxy).unwrap();
    echo(&stream, b'a').unwrap();
    assert_eq!(echo(&stream, b'x'), Err(ErrorKind::UnexpectedEof));
    assert_eq!(received.try_iter().collect::<Vec<_>>(), b"ax");
    echo(&dial(&proxy).unwrap(), b'x').unwrap();
}
