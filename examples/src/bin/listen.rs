//! PostgreSQL's `LISTEN`: a worker that sleeps until it has a job. To give it one:
//!
//! ```sql
//! INSERT INTO example_jobs (task) VALUES ('mend the oars'); NOTIFY example_jobs;
//! ```
//!
//! A notification is lost if nobody is listening. So the jobs are in a table, and a notification
//! only says to look there.

use std::env;
use std::time::Duration;

use futures_util::StreamExt;
use millpond::{BoxError, ListenEvent, PgPool};

const TABLE: &str =
    "CREATE TABLE IF NOT EXISTS example_jobs (id bigserial PRIMARY KEY, task text NOT NULL)";
/// `SKIP LOCKED` lets several workers share the table.
const TAKE: &str = "DELETE FROM example_jobs
    WHERE id = (SELECT id FROM example_jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING task";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let pg = PgPool::connect(env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?).await?;
    pg.script(TABLE).await?;

    // Listen first and look second, or a job that comes between the two is missed.
    let mut listener = pg.listen(&["example_jobs"]).await?;
    println!("listening");
    loop {
        while let Err(error) = work(&pg.within(Duration::from_secs(10))).await {
            eprintln!("trying again: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        // The listener reconnects by itself, and then yields a gap.
        match listener.next().await {
            Some(ListenEvent::Notification(_)) => {}
            Some(ListenEvent::Gap) => println!("notifications may have been missed"),
            None => return Ok(()),
        }
    }
}

/// Empties the table. A job is gone only once it is done, so after a crash it is done again.
async fn work(pg: &PgPool) -> millpond::Result<()> {
    loop {
        let mut tx = pg.begin().await?;
        let Some((task,)) = tx.query_opt_as::<(String,)>(TAKE, &[]).await? else {
            return tx.rollback().await;
        };
        println!("doing {task:?}");
        tx.commit().await?;
    }
}
