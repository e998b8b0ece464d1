//! The `query!` macros on SQLite. README.md says where their data comes from.

use millpond_sqlx::SqlitePool;

#[tokio::test]
async fn checked_queries_run_on_the_pool_and_in_its_transactions() -> sqlx::Result<()> {
    let pool = SqlitePool::connect("sqlite::memory:").await?;
    sqlx::migrate!("tests/migrations").run(&pool).await?;

    let mut tx = pool.begin().await?;
    sqlx::query!("INSERT INTO stock VALUES (?1, ?2)", 7, "oars").execute(&mut *tx).await?;
    tx.commit().await?;

    let row = sqlx::query!("SELECT id, name FROM stock WHERE id = ?1", 7).fetch_one(&pool).await?;
    assert_eq!((row.id, row.name.as_str()), (7, "oars"));
    let names = sqlx::query_scalar!("SELECT name FROM stock WHERE id > ?1", 0);
    assert_eq!(names.fetch_all(&mut *pool.acquire().await?).await?, ["oars"]);
    Ok(())
}
