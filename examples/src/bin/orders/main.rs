//! An orders service, on SQLite or on whichever database `DATABASE_URL` names.

mod demo_leak;
mod failure;
mod routes;
mod store;

use std::time::Duration;
use std::{env, io};

use axum::routing::get;
use futures_util::FutureExt;
use millpond::{BoxError, Db, Metrics};
use tokio::net::TcpListener;

/// How long requests in flight have to finish. It is longer than any route's deadline.
const DRAIN: Duration = Duration::from_secs(10);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // The pool reports leaks and failed connects through `tracing`.
    tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(false).init();
    let url = env::var("DATABASE_URL").unwrap_or_else(|_| "sqlite:orders.db".into());
    let address = env::var("LISTEN_ADDRESS").unwrap_or_else(|_| "127.0.0.1:3000".into());

    // A short queue turns overload into a quick 503. Other settings can go in the URL.
    let db = Db::builder(url).name("orders").max_waiters(50).connect().await?;
    store::create_tables(&db).await?;

    // The page names source files: in production, let only your monitoring reach it.
    let metrics = Metrics::new();
    metrics.add(&db);
    let page = async move || ([("content-type", Metrics::CONTENT_TYPE)], metrics.text());
    let mut app = routes::router(&db).route("/metrics", get(page));
    if env::var("DEMO_LEAK").is_ok_and(|value| value == "1") {
        app = app.merge(demo_leak::router(&db));
    }

    let stop = stop_signal()?.shared();
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);

    // Requests first and the pool second, since a closed pool refuses its waiters.
    tokio::select! {
        served = axum::serve(listener, app).with_graceful_shutdown(stop.clone()) => served?,
        () = stop.then(|()| tokio::time::sleep(DRAIN)) => tracing::warn!("cut off slow clients"),
    }
    db.close(Duration::from_secs(2)).await?;
    Ok(())
}

/// Catches Ctrl-C and SIGTERM from now on, and ends at the first.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
