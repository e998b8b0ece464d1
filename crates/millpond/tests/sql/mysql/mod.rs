//! What is particular to MySQL and MariaDB.

mod cancels;
mod native;
mod sessions;
mod statements;
mod values;

use millpond::Db;

async fn session_id(db: &Db) -> i64 {
    db.query_scalar("SELECT CONNECTION_ID()", ()).await.unwrap()
}
