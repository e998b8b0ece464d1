//! Reaching a server through the pool: URLs, logins and their failures.

use std::sync::{Arc, Mutex};

use millpond::{Credentials, Db, ErrorKind, PgPool};
use testkit::{Postgres, Server};

use crate::support::{Fixture, PATIENCE, fails, on};

on!([postgres, mysql] { a_wrong_password_fails_at_once_and_is_not_shown, a_hook_follows_a_changed_password });

fn with_login(on: &Fixture, user: &str, password: &str) -> String {
    let (scheme, _) = on.url.split_once("://").unwrap();
    format!("{scheme}://{user}:{password}@{}", on.url.split_once('@').unwrap().1)
}

async fn a_wrong_password_fails_at_once_and_is_not_shown(on: Fixture) {
    let builder = Db::builder(with_login(&on, "millpond", "not-the-s3cret"));
    let described = format!("{builder:?}");
    let db = builder.acquire_timeout(100 * PATIENCE).open().unwrap();
    let error = fails(db.ping().await, ErrorKind::ConnectRejected, &["password", "millpond"]);
    assert!(error.code().is_some());
    let shown = format!("{described} {db:?} {:?} {error} {error:?}", db.settings());
    assert!(!shown.contains("s3cret"), "{shown}");
}

async fn a_hook_follows_a_changed_password(on: Fixture) {
    let (database, user) = (on.database(), format!("rotating_{}", on.database().name()));
    let set_password = |verb: &str, password: &str| match on.dialect {
        millpond::Dialect::Postgres => {
            database.sql(&format!("{verb} USER {user} PASSWORD '{password}'"))
        }
        _ => database.sql(&format!(
            "{verb} USER {user} IDENTIFIED BY '{password}'; GRANT ALL ON {}.* TO {user}",
            database.name()
        )),
    };
    set_password("CREATE", "first");
    let vault = Arc::new(Mutex::new("first"));
    let current = vault.clone();
    let db = Db::builder(with_login(&on, &user, "stale"))
        .before_connect(move || {
            std::future::ready(Ok(Credentials::password(*current.lock().unwrap())))
        })
        .connect()
        .await
        .unwrap();

    set_password("ALTER", "second");
    db.ping().await.unwrap();
    db.reset();
    fails(db.ping().await, ErrorKind::ConnectRejected, &["password"]);
    *vault.lock().unwrap() = "second";
    db.ping().await.unwrap();
}

#[tokio::test]
async fn each_postgres_form_reaches_the_same_database() {
    let server = Postgres::shared();
    let database = server.database();
    server.sql("CREATE USER forms PASSWORD 'p@ss#1'");
    let (port, name, sockets) = (server.port(), database.name(), server.socket_dir().display());
    let (at, dead) = (format!("127.0.0.1:{port}/{name}"), testkit::free_port());
    for url in [
        format!("postgres://forms:p%40ss%231@{at}?application_name=a@b"),
        format!(" POSTGRESQL://forms:p%40ss%231@{at}?sslmode=require?application_name=a@b\r\n"),
        format!("postgresql+asyncpg://forms:p@ss#1@{at}?application_name=a%40b"),
        format!("jdbc:postgresql://{at}?user=forms&password=p%40ss%231&ApplicationName=a@b"),
        format!("postgres://forms:p%40ss%231@127.0.0.1:{dead},{at}?application_name=a@b"),
        format!(
            "host=localhost port={port} dbname={name} user=forms password='p@ss#1' application_name=a@b pool_max_conns=2"
        ),
        format!(
            "postgres://forms:p%40ss%231@/{name}?host={sockets}&port={port}&application_name=a@b"
        ),
    ] {
        let pg = PgPool::connect(&url).await.unwrap_or_else(|error| panic!("{url}: {error}"));
        let who = "SELECT concat_ws(' ', current_user, current_database(), current_setting('application_name'))";
        assert_eq!(pg.query_scalar::<String>(who, &[]).await.unwrap(), format!("forms {name} a@b"));
    }
}

#[test]
fn a_native_pool_refuses_another_databases_url() {
    fails(PgPool::open("sqlite::memory:"), ErrorKind::Config, &["Postgres", "Sqlite"]);
}
