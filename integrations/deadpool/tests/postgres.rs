//! deadpool-postgres's manager against a real server.

use std::time::Duration;

use deadpool_postgres::tokio_postgres::{Client, NoTls};
use deadpool_postgres::{Manager, ManagerConfig, RecyclingMethod};
use millpond::{ErrorKind, PoolBuilder};
use millpond_deadpool::{Deadpool, Object};
use testkit::{FaultProxy, Postgres, Server, eventually};
use tokio::task::JoinSet;

/// Long enough for a loaded machine.
const PATIENCE: Duration = Duration::from_secs(60);

fn builder(url: &str, recycling_method: RecyclingMethod) -> PoolBuilder<Deadpool<Manager>> {
    let config = ManagerConfig { recycling_method };
    millpond_deadpool::builder(Manager::from_config(url.parse().unwrap(), NoTls, config))
        .max_size(1)
        .acquire_timeout(PATIENCE)
        .ping_timeout(PATIENCE)
        .cleanup_timeout(PATIENCE)
}

fn proxied() -> (String, FaultProxy) {
    let database = Postgres::shared().database();
    let proxy = FaultProxy::start(database.port());
    (database.url_via(proxy.port()), proxy)
}

async fn pid(client: &Client) -> i32 {
    client.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0)
}

#[tokio::test]
async fn clean_cleans_between_borrowers_even_with_no_pings() {
    let url = Postgres::shared().database().url();
    let pool = builder(&url, RecyclingMethod::Clean).ping_after_idle(Duration::MAX).open().unwrap();
    for _ in 0..5 {
        let client = pool.acquire().await.unwrap();
        let name = client.query_one("SHOW application_name", &[]).await.unwrap();
        assert_eq!(name.get::<_, &str>(0), "");
        client.batch_execute("SET application_name = 'left behind'").await.unwrap();
    }
    assert_eq!(pool.stats().connects, 1);
}

#[tokio::test]
async fn verified_replaces_a_connection_that_died_unnoticed_a_moment_ago() {
    let (url, proxy) = proxied();
    let pool = builder(&url, RecyclingMethod::Verified).open().unwrap();
    let first = pid(&pool.acquire().await.unwrap()).await;
    eventually("it is recycled", async || pool.stats().idle == 1).await;
    proxy.reset_on_next_use();
    assert_ne!(pid(&pool.acquire().await.unwrap()).await, first);
    assert_eq!(pool.stats().closes_by_reason.broken, 1);
}

#[tokio::test]
async fn a_connection_killed_in_use_is_replaced() {
    let pool = builder(&Postgres::shared().database().url(), RecyclingMethod::Fast).open().unwrap();
    let client = pool.acquire().await.unwrap();
    let first = pid(&client).await;
    Postgres::shared().sql(&format!("SELECT pg_terminate_backend({first})"));
    eventually("the client notices", async || client.is_closed()).await;
    drop(client);
    assert_ne!(pid(&pool.acquire().await.unwrap()).await, first);
}

#[tokio::test]
async fn many_callers_share_max_size_connections() {
    let (url, proxy) = proxied();
    let pool = builder(&url, RecyclingMethod::Verified).max_size(3).open().unwrap();
    drop(tokio::try_join!(pool.acquire(), pool.acquire(), pool.acquire()).unwrap());
    let mut callers = JoinSet::new();
    for pool in vec![pool; 50] {
        callers.spawn(async move { pid(&pool.acquire().await.unwrap()).await });
    }
    assert_eq!(callers.join_all().await.len(), 50);
    assert_eq!(proxy.accepted(), 3);
}

#[tokio::test]
async fn the_manager_lets_go_of_a_taken_connections_statement_cache() {
    let pool = builder(&Postgres::shared().database().url(), RecyclingMethod::Fast).open().unwrap();
    let taken = Object::take(pool.acquire().await.unwrap().detach());
    let leased = pool.acquire().await.unwrap();
    taken.prepare_cached("SELECT 1").await.unwrap();
    leased.prepare_cached("SELECT 1").await.unwrap();
    pool.manager().inner().statement_caches.clear();
    assert_eq!((taken.statement_cache.size(), leased.statement_cache.size()), (1, 0));
}

#[tokio::test]
async fn the_servers_reason_for_refusing_reaches_the_caller() {
    let server = Postgres::shared();
    let url = server.database().url().replace(server.password(), "mistyped");
    let pool = builder(&url, RecyclingMethod::Fast).min_size(1).open().unwrap();
    eventually("a connect fails", async || pool.stats().connect_failures > 0).await;
    pool.reconfigure(|settings| settings.acquire_timeout = Duration::from_millis(50)).unwrap();
    let error = pool.acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AcquireTimeout);
    let message = error.to_string();
    assert!(message.contains("password authentication failed"), "{message}");
    assert!(!message.contains("mistyped"), "{message}");
}
