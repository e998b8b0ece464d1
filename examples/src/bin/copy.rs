//! PostgreSQL's `COPY`: typed rows in, and CSV out, neither of them ever all in memory.

use std::env;

use futures_util::TryStreamExt;
use millpond::{BoxError, PgPool};
use tokio::io::{AsyncWriteExt, BufWriter, stdout};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let pg = PgPool::connect(env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?).await?;

    // The pool has the same methods. The transaction is here to leave no table behind.
    let mut tx = pg.begin().await?;
    tx.script("CREATE TEMP TABLE items (id bigint, name text) ON COMMIT DROP").await?;

    // Rows are made as they are sent, and the server keeps all of them or none.
    let rows = (1..=10_000_i64).map(|id| (id, format!("oar, size {id}")));
    let copied = tx.copy_in_rows("items", &["id", "name"], rows).await?;
    eprintln!("copied {copied} rows in");

    let mut output = BufWriter::new(stdout());
    let export = "COPY (SELECT id, name FROM items ORDER BY id) TO STDOUT (FORMAT csv, HEADER)";
    let mut chunks = tx.copy_out(export).await?;
    while let Some(chunk) = chunks.try_next().await? {
        output.write_all(&chunk).await?;
    }
    output.flush().await?;

    // The stream borrows the transaction until it is dropped.
    drop(chunks);
    tx.commit().await?;
    Ok(())
}
