//! Outages, failover and overload, at default settings. Rates and latencies are in the benchmarks.

mod failover;
mod outages;
mod overload;

use millpond::{Db, Dialect};
use testkit::{MySql, Postgres, Server};

use crate::support::{Fixture, ids};

/// A server that a test may stop or reconfigure.
fn own_server(dialect: Dialect) -> Box<dyn Server> {
    match dialect {
        Dialect::MySql => Box::new(MySql::start()),
        _ => Box::new(Postgres::start()),
    }
}

/// Leaves the pool full of idle connections.
async fn fill(db: &Db) {
    let mut leases = Vec::new();
    for _ in 0..db.settings().max_size {
        leases.push(db.acquire().await.unwrap());
    }
}

async fn a_hundred_writes_succeed(on: &Fixture, db: &Db) {
    let before = ids(db).await.len() as i64;
    for id in before..before + 100 {
        db.execute(on.insert(), (id, "once")).await.unwrap();
    }
    assert_eq!(ids(db).await, (0..before + 100).collect::<Vec<_>>());
}

/// The fixture's URL with these ports as its hosts.
fn with_hosts(on: &Fixture, first: u16, second: u16) -> String {
    on.url.replace(
        &format!("127.0.0.1:{}/", on.database().port()),
        &format!("127.0.0.1:{first},127.0.0.1:{second}/"),
    )
}

/// Creates a user who can use the fixture's database and no more, and gives a URL for that user.
fn plain_user(on: &Fixture) -> (String, String) {
    let name = on.database().name();
    let user = format!("plain_{name}");
    on.database().sql(&match on.dialect {
        Dialect::MySql => {
            format!("CREATE USER {user} IDENTIFIED BY 'plain'; GRANT ALL ON {name}.* TO {user}")
        }
        _ => format!("CREATE USER {user} PASSWORD 'plain'; GRANT ALL ON SCHEMA public TO {user}"),
    });
    let (scheme, _) = on.url.split_once("://").unwrap();
    let url = format!("{scheme}://{user}:plain@{}", on.url.split_once('@').unwrap().1);
    (user, url)
}

/// A query that takes this long on the server.
fn nap(on: &Fixture, seconds: f64) -> String {
    match on.dialect {
        Dialect::MySql => format!("SELECT SLEEP({seconds})"),
        _ => format!("SELECT 1 FROM pg_sleep({seconds})"),
    }
}
