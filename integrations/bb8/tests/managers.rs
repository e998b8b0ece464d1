//! bb8-postgres's manager against a real server, and a manager that counts its calls.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bb8_postgres::PostgresConnectionManager;
use bb8_postgres::tokio_postgres::{Client, NoTls};
use millpond::{ErrorKind, Pool, PoolBuilder};
use millpond_bb8::Bb8;
use testkit::{FaultProxy, Postgres, Server, eventually};
use tokio::task::JoinSet;

/// Long enough for a loaded machine.
const PATIENCE: Duration = Duration::from_secs(60);

type Adapted = Bb8<PostgresConnectionManager<NoTls>>;

fn builder(url: &str) -> PoolBuilder<Adapted> {
    millpond_bb8::builder(PostgresConnectionManager::new(url.parse().unwrap(), NoTls))
        .acquire_timeout(PATIENCE)
        .ping_timeout(PATIENCE)
}

fn behind_proxy(max_size: usize) -> (Pool<Adapted>, FaultProxy) {
    let database = Postgres::shared().database();
    let proxy = FaultProxy::start(database.port());
    (builder(&database.url_via(proxy.port())).max_size(max_size).open().unwrap(), proxy)
}

async fn pid(client: &Client) -> i32 {
    client.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0)
}

#[tokio::test]
async fn a_connection_that_died_unnoticed_a_moment_ago_is_replaced() {
    let (pool, proxy) = behind_proxy(1);
    let first = pid(&pool.acquire().await.unwrap()).await;
    assert_eq!(pid(&pool.acquire().await.unwrap()).await, first);
    proxy.reset_on_next_use();
    assert_ne!(pid(&pool.acquire().await.unwrap()).await, first);
    assert_eq!(pool.stats().closes_by_reason.broken, 1);
}

#[tokio::test]
async fn a_connection_killed_in_use_is_closed_on_return() {
    let (pool, _proxy) = behind_proxy(1);
    let client = pool.acquire().await.unwrap();
    let first = pid(&client).await;
    Postgres::shared().sql(&format!("SELECT pg_terminate_backend({first})"));
    eventually("the client notices", async || client.is_closed()).await;
    drop(client);
    assert_eq!(pool.stats().idle, 0);
    assert_ne!(pid(&pool.acquire().await.unwrap()).await, first);
}

#[tokio::test]
async fn many_callers_share_max_size_connections() {
    let (pool, proxy) = behind_proxy(3);
    drop(tokio::try_join!(pool.acquire(), pool.acquire(), pool.acquire()).unwrap());
    let mut callers = JoinSet::new();
    for pool in vec![pool; 50] {
        callers.spawn(async move { pid(&pool.acquire().await.unwrap()).await });
    }
    assert_eq!(callers.join_all().await.len(), 50);
    assert_eq!(proxy.accepted(), 3);
}

#[tokio::test]
async fn the_servers_reason_for_refusing_reaches_the_caller() {
    let server = Postgres::shared();
    let url = server.database().url().replace(server.password(), "mistyped");
    let pool = builder(&url).min_size(1).open().unwrap();
    eventually("a connect fails", async || pool.stats().connect_failures > 0).await;
    pool.reconfigure(|settings| settings.acquire_timeout = Duration::from_millis(50)).unwrap();
    let error = pool.acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AcquireTimeout);
    let message = error.to_string();
    assert!(message.contains("password authentication failed"), "{message}");
    assert!(!message.contains("mistyped"), "{message}");
}

/// Its check is slow, and its error is no `Error`.
#[derive(Default)]
struct Counting {
    checks: AtomicUsize,
}

impl bb8::ManageConnection for Counting {
    type Connection = ();
    type Error = ();

    async fn connect(&self) -> Result<(), ()> {
        Ok(())
    }

    async fn is_valid(&self, (): &mut ()) -> Result<(), ()> {
        tokio::time::sleep(Duration::from_secs(1)).await;
        self.checks.fetch_add(1, SeqCst);
        Ok(())
    }

    fn has_broken(&self, (): &mut ()) -> bool {
        false
    }
}

#[tokio::test(start_paused = true)]
async fn even_a_slow_check_runs_once_before_each_lease() {
    let pool = millpond_bb8::builder(Counting::default()).max_size(1).open().unwrap();
    for lease in 1..=5 {
        let _lease = pool.acquire().await.unwrap();
        assert_eq!(pool.manager().inner().checks.load(SeqCst), lease);
    }
    assert_eq!(pool.stats().connects, 1);
}
