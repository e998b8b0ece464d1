//! A hundred inserts that commit together.

use millpond::{Batch, PgPool};
use testkit::{Postgres, Server};

use crate::harness::{Contender, Effort, Result, Role, Shape, Subject, compare};
use crate::job::Job;
use crate::table;

const INSERT: &str = "INSERT INTO events VALUES ($1, $2)";
const TEXT: &str = "some text to carry along";

pub fn run(effort: Effort) -> Result {
    let database = Postgres::shared().database();
    database.sql("CREATE TABLE events (id bigint, name text)");
    let shapes = [Job::query("100 inserts", &database.url(), INSERT, 0).at(1, 1)];
    let contenders = [
        Contender::new::<Inserts<true>>("batch", Role::Ours),
        Contender::new::<Inserts<false>>("one by one", Role::Peer),
    ];
    table::print(
        &shapes,
        &compare(&contenders, &shapes, effort)?,
        &[("batch", Some("one by one"))],
    );
    Ok(())
}

struct Inserts<const BATCHED: bool>(PgPool);

impl<const BATCHED: bool> Subject for Inserts<BATCHED> {
    async fn open(shape: Shape) -> Result<Self> {
        Ok(Self(PgPool::connect(shape.url()?).await?))
    }

    async fn operate(&self, _: Shape) -> Result {
        if BATCHED {
            let mut batch = Batch::new();
            for id in 0..100_i64 {
                batch.add(INSERT, &[&id, &TEXT]);
            }
            self.0.batch(&batch).await?;
        } else {
            let mut tx = self.0.begin().await?;
            for id in 0..100_i64 {
                tx.execute(INSERT, &[&id, &TEXT]).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }
}
