//! Servers that restart, go silent, refuse or are slow to let anyone in.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use millpond::{Db, Dialect, ErrorKind};
use testkit::{HaProxy, NewConnections};
use tokio::time::{sleep, timeout};

use super::{a_hundred_writes_succeed, fill, own_server, plain_user};
use crate::support::{Fixture, PATIENCE, fails, millis, on, until};

on!([postgres, mysql] {
    a_restart_fails_no_query_directly_or_behind_haproxy,
    the_servers_idle_timeout_fails_no_query,
    silent_idle_connections_fail_no_query,
    refused_connects_are_few_and_named,
    reset_connects_are_few_and_named,
    an_unknown_database_fails_at_once,
    a_failure_to_grow_fails_no_caller,
    callers_who_leave_before_a_connect_ends_still_warm_the_pool,
});

async fn a_restart_fails_no_query_directly_or_behind_haproxy(on: Fixture) {
    let server = own_server(on.dialect);
    let mut on = Fixture::on(&*server, on.dialect);
    let haproxy = HaProxy::start(&[server.port()]);
    let direct = on.db(5).await;
    on.url = on.database().url_via(haproxy.port());
    let proxied = on.db(5).await;
    fill(&direct).await;
    fill(&proxied).await;

    server.restart();
    a_hundred_writes_succeed(&on, &direct).await;
    a_hundred_writes_succeed(&on, &proxied).await;

    // HAProxy now accepts each connect and closes it, which must not pass for a rejection.
    server.stop();
    proxied.reconfigure(|settings| settings.acquire_timeout = 3 * PATIENCE).unwrap();
    let waiter = tokio::spawn({
        let db = proxied.clone();
        async move { db.query_scalar::<i64>("SELECT count(*) FROM items", ()).await }
    });
    until("a connect fails", || proxied.stats().connect_failures > 0).await;
    server.restart();
    assert_eq!(waiter.await.unwrap().unwrap(), 200);
}

async fn the_servers_idle_timeout_fails_no_query(on: Fixture) {
    let (on, proxy) = on.proxied();
    on.db(1).await.close(PATIENCE).await.unwrap();
    let setup = match on.dialect {
        Dialect::MySql => "SET SESSION wait_timeout = 2",
        _ => "SET idle_session_timeout = '2s'",
    };
    let db = on.builder().max_size(5).session_setup(setup).open().unwrap();
    fill(&db).await;
    until("the server ends every session", || proxy.open() == 0).await;
    a_hundred_writes_succeed(&on, &db).await;
}

async fn silent_idle_connections_fail_no_query(on: Fixture) {
    let (on, proxy) = on.proxied();
    let db = on.db(10).await;
    fill(&db).await;
    proxy.silence();
    sleep(db.settings().ping_after_idle).await;
    a_hundred_writes_succeed(&on, &db).await;
    until("every silent connection is cut", || db.stats().closes_by_reason.broken >= 10).await;
}

async fn refused_connects_are_few_and_named(on: Fixture) {
    connects_fail_for_three_seconds(on, NewConnections::Refuse, &["refused"]).await;
}

async fn reset_connects_are_few_and_named(on: Fixture) {
    connects_fail_for_three_seconds(on, NewConnections::Reset, &["reset", "closed", "pipe"]).await;
}

async fn connects_fail_for_three_seconds(on: Fixture, how: NewConnections, causes: &[&str]) {
    let (on, proxy) = on.proxied();
    let db = on.db(10).await;
    fill(&db).await;
    proxy.new_connections(how);
    proxy.cut();
    let (hasty, start) = (db.within(millis(500)), Instant::now());
    let caller = || async {
        while start.elapsed() < Duration::from_secs(3) {
            let told = db.stats().connect_failures > 0;
            let error = hasty.query("SELECT 1", ()).await.map(drop).unwrap_err().to_string();
            let named = causes.iter().any(|cause| error.contains(cause));
            assert!(!told || named && error.contains(&proxy.port().to_string()), "{error}");
        }
    };
    join_all((0..100).map(|_| caller())).await;
    let attempts = db.stats().connect_failures;
    assert!((2..=100).contains(&attempts), "{attempts} attempts");
    proxy.new_connections(NewConnections::Pass);
    a_hundred_writes_succeed(&on, &db).await;
}

async fn an_unknown_database_fails_at_once(on: Fixture) {
    let builder = Db::builder(on.url.replace(on.database().name(), "nowhere"));
    let db = builder.acquire_timeout(100 * PATIENCE).open().unwrap();
    for outcome in join_all((0..20).map(|_| db.ping())).await {
        fails(outcome, ErrorKind::ConnectRejected, &["nowhere"]);
    }
}

async fn a_failure_to_grow_fails_no_caller(on: Fixture) {
    let (user, url) = plain_user(&on);
    let db = Db::open(url).unwrap();
    let only = db.acquire().await.unwrap();
    on.database().sql(&match on.dialect {
        Dialect::MySql => format!("ALTER USER {user} IDENTIFIED BY 'changed'"),
        _ => format!("ALTER USER {user} PASSWORD 'changed'"),
    });
    let callers = join_all((0..50).map(|_| db.query("SELECT 1", ())));
    let release = async {
        until("the pool fails to grow", || db.stats().connect_failures > 0).await;
        drop(only);
    };
    let (outcomes, ()) = tokio::join!(callers, release);
    for outcome in outcomes {
        outcome.unwrap();
    }
    assert_eq!(db.stats().connects, 1);
}

async fn callers_who_leave_before_a_connect_ends_still_warm_the_pool(on: Fixture) {
    let (on, proxy) = on.proxied();
    proxy.new_connections(NewConnections::Delay(millis(300)));
    let db = on.builder().open().unwrap();
    let (start, mut left) = (Instant::now(), 0);
    while timeout(millis(100), db.acquire()).await.map(Result::unwrap).is_err() {
        left += 1;
        assert!(start.elapsed() < PATIENCE, "the pool never warms up: {}", db.stats());
    }
    assert!(left > 0);
    assert_eq!((db.stats().connect_failures, db.stats().closes), (0, 0));
}
