use futures_util::future::join_all;
use millpond::{ErrorKind, SqlitePool};

use super::{COUNT, INSERT, TABLE, count};
use crate::support::{PATIENCE, fails};

async fn in_memory() -> SqlitePool {
    let pool = SqlitePool::builder("sqlite::memory:").max_size(4).open().unwrap();
    pool.script(TABLE).await.unwrap();
    pool
}

#[tokio::test]
async fn it_is_one_pools_own_and_outlives_the_connections() {
    let (pool, other) = (in_memory().await, in_memory().await);
    pool.execute(INSERT, ()).await.unwrap();
    pool.reset();
    assert_eq!((count(&pool).await, count(&other).await), (1, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_readers_and_writers_get_no_busy_errors() {
    let pool = in_memory().await;
    let tasks = (0..12).map(|task| {
        let pool = pool.clone();
        tokio::spawn(async move {
            for _ in 0..100 {
                match task % 4 {
                    0 => _ = pool.execute(INSERT, ()).await?,
                    1 => {
                        let mut tx = pool.begin().await?;
                        tx.query(COUNT, ()).await?;
                        tx.execute(INSERT, ()).await?;
                        tx.commit().await?;
                    }
                    2 => _ = pool.query(COUNT, ()).await?,
                    _ => _ = pool.query("SELECT name FROM items WHERE id = 1", ()).await?,
                }
            }
            Ok::<_, millpond::Error>(())
        })
    });
    join_all(tasks).await.into_iter().for_each(|outcome| outcome.unwrap().unwrap());
    assert_eq!(count(&pool).await, 600);
}

#[tokio::test]
async fn a_read_that_waits_for_an_idle_transaction_fails_with_the_remedy() {
    let pool = in_memory().await;
    let mut tx = pool.begin().await.unwrap();
    tx.execute(INSERT, ()).await.unwrap();
    let read = pool.within(PATIENCE).query(COUNT, ()).await;
    fails(read, ErrorKind::LockTimeout, &["in memory", "open transaction", "use a file"]);
    tx.commit().await.unwrap();
    assert_eq!(count(&pool).await, 1);
}

#[tokio::test]
async fn a_write_that_waits_for_an_unread_stream_fails_with_the_remedy() {
    let pool = in_memory().await;
    let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 20000) \
                INSERT INTO items SELECT i, 'x' FROM n";
    pool.execute(fill, ()).await.unwrap();
    let rows = pool.stream("SELECT * FROM items", ()).await.unwrap();
    fails(pool.within(PATIENCE).execute(INSERT, ()).await, ErrorKind::LockTimeout, &["stream"]);
    drop(rows);
    pool.execute(INSERT, ()).await.unwrap();
    assert_eq!(count(&pool).await, 20001);
}
