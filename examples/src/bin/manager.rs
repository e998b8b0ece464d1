//! A custom `Manager`: a pool of HTTP/1 connections. It sends 100 requests over at most 4 of them.

use std::env;
use std::time::Duration;

use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use millpond::{BoxError, Condition, Manager, Pool};
use tokio::net::TcpStream;
use tokio::time::timeout;

struct Http {
    address: String,
}

// Only `connect` is required. The pool puts a deadline on each async method.
impl Manager for Http {
    type Connection = SendRequest<Empty<Bytes>>;
    type Error = BoxError;

    async fn connect(&self) -> Result<Self::Connection, BoxError> {
        let socket = TcpStream::connect(&self.address).await?;
        let (sender, driver) = http1::handshake(TokioIo::new(socket)).await?;
        // It ends when the sender is dropped, and its errors reach the sender.
        tokio::spawn(driver);
        Ok(sender)
    }

    // A borrower can be dropped half way through a request, and the next must not meet the rest.
    fn condition(&self, sender: &mut Self::Connection) -> Condition {
        if sender.is_closed() {
            Condition::Broken
        } else if sender.is_ready() {
            Condition::Clean
        } else {
            Condition::Dirty
        }
    }

    async fn clean(&self, sender: &mut Self::Connection) -> Result<bool, BoxError> {
        Ok(sender.ready().await.is_ok())
    }

    // The server may have hung up while the connection was idle.
    fn is_alive(&self, sender: &mut Self::Connection) -> bool {
        !sender.is_closed()
    }
}

async fn get(pool: &Pool<Http>, path: &str) -> Result<Bytes, BoxError> {
    let request = Request::get(path).header("host", &pool.manager().address).body(Empty::new())?;
    let mut sender = pool.acquire().await?;
    let exchange = async {
        sender.ready().await?;
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(format!("{path} answered {}", response.status()).into());
        }
        // The lease lasts until the body is read, since the connection is busy until then.
        Ok(Limited::new(response.into_body(), 1 << 20).collect().await?.to_bytes())
    };
    timeout(Duration::from_secs(10), exchange).await?
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut arguments = env::args().skip(1);
    let (address, path) =
        arguments.next().zip(arguments.next()).ok_or("usage: manager HOST:PORT PATH")?;
    let pool = Pool::builder(Http { address }).name("http").max_size(4).open()?;

    let bodies = try_join_all((0..100).map(|_| get(&pool, &path))).await?;
    println!("{} responses over {} connections", bodies.len(), pool.stats().connects);
    pool.close(Duration::from_secs(2)).await?;
    Ok(())
}
