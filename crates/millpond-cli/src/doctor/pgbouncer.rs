//! Reads PgBouncer's admin database.

use anyhow::Result;
use millpond::tokio_postgres::Client;

use super::record::simple_query;
use super::report::{ProxyPool, Report};
use super::server;

/// Shorter waits are how a busy pooler shares its connections.
const WAIT_SECONDS: f64 = 0.1;

pub async fn examine(client: &Client, report: &mut Report) -> Result<()> {
    let pools = simple_query(client, "SHOW POOLS").await?;
    let clients: u64 =
        pools.iter().map(|pool| pool.count("cl_active") + pool.count("cl_waiting")).sum();
    for row in simple_query(client, "SHOW CONFIG").await? {
        match row.text("key") {
            "pool_mode" => _ = report.facts.insert("pool_mode", row.text("value").into()),
            "max_client_conn" => {
                server::judge_limit(row.count("value"), 0, clients.saturating_sub(1), report);
            }
            _ => {}
        }
    }
    for row in pools.iter().filter(|row| row.text("database") != "pgbouncer") {
        let pool = ProxyPool {
            name: format!("{}@{}", row.text("user"), row.text("database")),
            pool_mode: row.text("pool_mode").to_owned(),
            clients_active: row.count("cl_active"),
            clients_waiting: row.count("cl_waiting"),
            servers_active: row.count("sv_active"),
        };
        let longest = row.number("maxwait") + row.number("maxwait_us") / 1e6;
        if pool.clients_waiting > 0 && longest >= WAIT_SECONDS {
            let evidence = format!(
                "{}, in {} mode: {} waiting, the longest for {longest:.1} s, with {} server connections in use",
                pool.name, pool.pool_mode, pool.clients_waiting, pool.servers_active
            );
            let advice = match pool.pool_mode.as_str() {
                "session" => {
                    "in session mode even an idle client keeps a server connection: use transaction mode, or keep the applications' pools within PgBouncer's pool_size"
                }
                _ => {
                    "examine the database for long transactions and locks; if it has none, raise PgBouncer's pool_size"
                }
            };
            report.problem("pgbouncer-clients-waiting", evidence, advice);
        }
        report.proxy_pools.push(pool);
    }
    Ok(())
}
