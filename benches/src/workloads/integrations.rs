//! The one-row lookup through sqlx and diesel-async, on millpond and on their own pools.

use diesel::QueryDsl;
use diesel_async::pooled_connection::{
    AsyncDieselConnectionManager, ManagerConfig, RecyclingMethod, deadpool,
};
use diesel_async::{AsyncPgConnection, RunQueryDsl};
use sqlx::{PgExecutor, postgres::PgPoolOptions};

use super::postgres::{LOOKUP, users as fill};
use crate::harness::{Contender, Effort, Result, Role, Shape, Subject, compare};
use crate::job::{Job, USERS};
use crate::table;

diesel::table! { users (id) { id -> BigInt, name -> Text, balance -> BigInt } }

type User = (i64, String, i64);

pub fn run(effort: Effort) -> Result {
    let lookup = Job::query("lookup", &fill().url(), LOOKUP, 1);
    let shapes = [lookup.at(1, 1), lookup.at(64, 8)];
    let contenders = [
        Contender::new::<millpond_sqlx::PgPool>("millpond-sqlx", Role::Ours),
        Contender::new::<Sqlx<true>>("sqlx, tuned", Role::Peer),
        Contender::new::<Sqlx<false>>("sqlx", Role::Peer),
        Contender::new::<millpond_diesel::PgPool>("millpond-diesel", Role::Ours),
        Contender::new::<Diesel<true>>("diesel-async, tuned", Role::Peer),
        Contender::new::<Diesel<false>>("diesel-async", Role::Peer),
    ];
    let ratios = [
        ("millpond-sqlx", Some("sqlx")),
        ("millpond-diesel", Some("diesel-async, tuned")),
        ("millpond-diesel", Some("diesel-async")),
    ];
    table::print(&shapes, &compare(&contenders, &shapes, effort)?, &ratios);
    Ok(())
}

async fn through_sqlx(pool: impl PgExecutor<'_>) -> Result {
    let _: User = sqlx::query_as(LOOKUP).bind(fastrand::i64(1..=USERS)).fetch_one(pool).await?;
    Ok(())
}

async fn through_diesel(connection: &mut AsyncPgConnection) -> Result {
    let _: User = users::table.find(fastrand::i64(1..=USERS)).get_result(connection).await?;
    Ok(())
}

impl Subject for millpond_sqlx::PgPool {
    async fn open(shape: Shape) -> Result<Self> {
        Ok(Self::builder(shape.url()?).max_size(shape.size).open()?)
    }

    async fn operate(&self, _: Shape) -> Result {
        through_sqlx(self).await
    }
}

impl Subject for millpond_diesel::PgPool {
    async fn open(shape: Shape) -> Result<Self> {
        Ok(Self::from_builder(millpond::PgPool::builder(shape.url()?).max_size(shape.size))?)
    }

    async fn operate(&self, _: Shape) -> Result {
        through_diesel(&mut *self.acquire().await?).await
    }
}

/// With `TUNED`, the check before each acquire is turned off.
struct Sqlx<const TUNED: bool>(sqlx::PgPool);

impl<const TUNED: bool> Subject for Sqlx<TUNED> {
    async fn open(shape: Shape) -> Result<Self> {
        let options = PgPoolOptions::new().max_connections(shape.size.try_into()?);
        Ok(Self(options.test_before_acquire(!TUNED).connect(shape.url()?).await?))
    }

    async fn operate(&self, _: Shape) -> Result {
        through_sqlx(&self.0).await
    }
}

/// Likewise, on deadpool.
struct Diesel<const TUNED: bool>(deadpool::Pool<AsyncPgConnection>);

impl<const TUNED: bool> Subject for Diesel<TUNED> {
    async fn open(shape: Shape) -> Result<Self> {
        let mut config = ManagerConfig::default();
        if TUNED {
            config.recycling_method = RecyclingMethod::Fast;
        }
        let manager = AsyncDieselConnectionManager::new_with_config(shape.url()?, config);
        Ok(Self(deadpool::Pool::builder(manager).max_size(shape.size).build()?))
    }

    async fn operate(&self, _: Shape) -> Result {
        through_diesel(&mut *self.0.get().await?).await
    }
}
