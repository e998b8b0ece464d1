//! A PostgreSQL batch: many statements in two round trips, and all of them or none.

use std::env;

use millpond::{Batch, BoxError, ErrorKind, PgPool};

const INSERT: &str = "INSERT INTO stock (id, count) VALUES ($1, $2)";
const TOTAL: &str = "SELECT sum(count) FROM stock";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let pg = PgPool::connect(env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?).await?;

    // The pool has the same methods. One connection is used here for the sake of a temporary
    // table, which the pool clears away when the connection comes back.
    let mut conn = pg.acquire().await?;
    conn.script("CREATE TEMP TABLE stock (id int PRIMARY KEY, count int NOT NULL)").await?;

    let mut delivery = Batch::new();
    for id in 1..=100 {
        delivery.add(INSERT, &[&id, &5]);
    }
    delivery.add(TOTAL, &[]);
    let results = conn.batch(&delivery).await?;
    let last = results.last().and_then(|result| result.rows.first()).ok_or("no total")?;
    println!("{} statements ran, and the stock is {}", results.len(), last.try_get::<_, i64>(0)?);

    // The second of these repeats an id, so the first is undone too.
    let mut clash = Batch::new();
    clash.add(INSERT, &[&101, &5]);
    clash.add(INSERT, &[&1, &5]);
    match conn.batch(&clash).await {
        Err(error) if error.kind() == ErrorKind::UniqueViolation => println!("refused: {error}"),
        other => drop(other?),
    }
    println!("the stock is still {}", conn.query_scalar::<i64>(TOTAL, &[]).await?);
    Ok(())
}
