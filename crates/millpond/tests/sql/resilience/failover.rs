//! URLs with several hosts, whose servers die or change roles.

use futures_util::future::join_all;
use millpond::{Db, Dialect, ErrorKind};
use testkit::{FaultProxy, NewConnections, Postgres, Server};

use super::{a_hundred_writes_succeed, fill, own_server, plain_user, with_hosts};
use crate::support::{Fixture, fails, ids, on, until};

on!([postgres, mysql] {
    a_silent_first_host_is_waited_for_once,
    writes_leave_a_primary_that_turns_read_only,
});
mod replicated {
    use super::*;

    on!([postgres] { writes_follow_a_promotion });
}

async fn a_silent_first_host_is_waited_for_once(on: Fixture) {
    let port = on.database().port();
    let dead = FaultProxy::start(port);
    dead.new_connections(NewConnections::Silent);
    let db = Db::connect(with_hosts(&on, dead.port(), port)).await.unwrap();
    assert_eq!(dead.attempted(), 1);
    fill(&db).await;
    assert_eq!(db.stats().connect_failures, 0);
    // A starved live host can itself seem silent, and then the dead one gets another chance.
    let attempts = dead.attempted();
    assert!(attempts <= 5, "{attempts} of 10 connects tried the dead host");
}

async fn writes_leave_a_primary_that_turns_read_only(shared: Fixture) {
    // The second host is the shared server, with a database and a user of the same names.
    let (dialect, name) = (shared.dialect, shared.database().name());
    let server = own_server(dialect);
    server.sql(&format!("CREATE DATABASE {name}"));
    let mut first = Fixture::on(&*server, dialect);
    first.database = Some(server.database_named(name));
    first.url = first.database().url();
    let mut second = shared;
    for on in [&mut first, &mut second] {
        on.url = plain_user(on).1;
        on.db(1).await;
    }
    let db = Db::open(with_hosts(&first, server.port(), second.database().port())).unwrap();
    // Half full, so that connects to the first host are in progress when the writes fail.
    drop(join_all((0..5).map(|_| db.acquire())).await);

    if dialect == Dialect::MySql {
        server.sql("SET GLOBAL read_only = ON");
    } else {
        server.sql("ALTER SYSTEM SET default_transaction_read_only = on");
        server.sql("SELECT pg_reload_conf()");
        until("the setting applies", || server.sql("SHOW transaction_read_only") == "on").await;
    }
    for outcome in join_all((0..50).map(|id| db.execute(second.insert(), (id, "once")))).await {
        outcome.unwrap();
    }
    let count = |on: &Fixture| on.database().sql("SELECT count(*) FROM items");
    assert_eq!([count(&first), count(&second)], ["0", "50"]);
    let connects = db.stats().connects;
    assert!(connects <= 30, "{connects} connects, as if each refused write had reset the pool");
}

async fn writes_follow_a_promotion(_: Fixture) {
    let primary = Postgres::start();
    let on = Fixture::on(&primary, Dialect::Postgres);
    on.db(1).await;
    let replica = primary.replica();
    let url = with_hosts(&on, primary.port(), replica.port());
    let any = Db::open(&url).unwrap();
    let choosy = Db::open(format!("{url}&target_session_attrs=read-write")).unwrap();
    choosy.execute(on.insert(), (0, "before")).await.unwrap();
    fill(&any).await;
    fill(&choosy).await;
    let copy = replica.database_named(on.database().name());
    until("the replica has the row", || copy.sql("SELECT count(*) FROM items") == "1").await;

    primary.stop();
    assert_eq!(ids(&any).await, [0]);
    fails(any.execute(on.insert(), (1, "between")).await, ErrorKind::ReadOnly, &["read-only"]);
    let waiter = tokio::spawn({
        let (db, insert) = (choosy.clone(), on.insert());
        async move { db.execute(insert, (1, "waited")).await }
    });
    until("no host suits", || choosy.stats().connect_failures > 0).await;

    replica.promote();
    waiter.await.unwrap().unwrap();
    a_hundred_writes_succeed(&on, &any).await;
    a_hundred_writes_succeed(&on, &choosy).await;
}
