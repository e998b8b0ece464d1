//! Binary COPY of a million rows into a table without indexes.

use std::pin::pin;

use millpond::PgPool;
use testkit::{Postgres, Server};
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, NoTls};

use crate::harness::{Contender, Effort, Result, Role, Shape, Subject, compare};
use crate::job::Job;
use crate::table;

const EMPTY: &str = "TRUNCATE events";

fn rows() -> impl Iterator<Item = (i64, &'static str)> {
    (0..1_000_000).map(|id| (id, "some text to carry along"))
}

pub fn run(effort: Effort) -> Result {
    let database = Postgres::shared().database();
    // Unlogged, so that the server's share of the time hides as little as it can.
    database.sql("CREATE UNLOGGED TABLE events (id bigint, name text)");
    let shapes = [Job::query("1,000,000 rows", &database.url(), "", 0).at(1, 1)];
    let contenders = [
        Contender::new::<Pooled>("PgPool", Role::Ours),
        Contender::new::<Bare>("tokio-postgres alone", Role::Peer),
    ];
    table::print(&shapes, &compare(&contenders, &shapes, effort)?, &[("PgPool", None)]);
    Ok(())
}

struct Pooled(PgPool);

impl Subject for Pooled {
    async fn open(shape: Shape) -> Result<Self> {
        Ok(Self(PgPool::connect(shape.url()?).await?))
    }

    async fn operate(&self, _: Shape) -> Result {
        self.0.script(EMPTY).await?;
        self.0.copy_in_rows("events", &["id", "name"], rows()).await?;
        Ok(())
    }
}

struct Bare(Client);

impl Subject for Bare {
    async fn open(shape: Shape) -> Result<Self> {
        let (client, connection) = tokio_postgres::connect(shape.url()?, NoTls).await?;
        tokio::spawn(connection);
        Ok(Self(client))
    }

    async fn operate(&self, _: Shape) -> Result {
        self.0.batch_execute(EMPTY).await?;
        let sink = self.0.copy_in("COPY events (id, name) FROM STDIN BINARY").await?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, &[Type::INT8, Type::TEXT]));
        for (id, name) in rows() {
            writer.as_mut().write(&[&id, &name]).await?;
        }
        writer.finish().await?;
        Ok(())
    }
}
