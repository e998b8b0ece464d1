//! The HTTP side: deadlines, and checks on the input.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use millpond::Db;

use crate::failure::Failure;
use crate::store::{self, Account, Order, Transfer};

/// Far enough below `i64::MAX` that balances do not overflow.
const MOST_CENTS: i64 = 1_000_000_000;

pub fn router(db: &Db) -> Router {
    // Each route has its own handle on the one pool. The handle's deadline covers the wait for a
    // connection and the statement together, or a whole transaction with its retries.
    let within = |seconds| db.within(Duration::from_secs(seconds));
    Router::new()
        .route("/accounts/{id}", get(account).with_state(within(1)))
        .route("/orders/{id}", get(order).with_state(within(1)))
        .route("/accounts", post(open_account).with_state(within(2)))
        .route("/orders", post(place_order).with_state(within(2)))
        .route("/transfers", post(transfer).with_state(within(5)))
}

async fn account(State(db): State<Db>, Path(id): Path<i64>) -> Result<Json<Account>, Failure> {
    Ok(Json(store::account(&db, id).await?))
}

async fn order(State(db): State<Db>, Path(id): Path<i64>) -> Result<Json<Order>, Failure> {
    Ok(Json(store::order(&db, id).await?))
}

async fn open_account(State(db): State<Db>, new: Json<Account>) -> Result<StatusCode, Failure> {
    require((0..=MOST_CENTS).contains(&new.cents), "cents must be from 0 to 1000000000")?;
    store::open_account(&db, &new).await?;
    Ok(StatusCode::CREATED)
}

async fn place_order(State(db): State<Db>, new: Json<Order>) -> Result<StatusCode, Failure> {
    require_payment(new.cents)?;
    let plain = new.item.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let fits = (1..=40).contains(&new.item.len());
    require(plain && fits, "item must be 1 to 40 ASCII letters, digits or hyphens")?;
    store::place_order(&db, &new).await?;
    Ok(StatusCode::CREATED)
}

async fn transfer(State(db): State<Db>, new: Json<Transfer>) -> Result<StatusCode, Failure> {
    require_payment(new.cents)?;
    require(new.from != new.to, "from and to must differ")?;
    store::transfer(&db, &new).await?;
    Ok(StatusCode::CREATED)
}

fn require_payment(cents: i64) -> Result<(), Failure> {
    require((1..=MOST_CENTS).contains(&cents), "cents must be from 1 to 1000000000")
}

fn require(holds: bool, rule: &'static str) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure::Refused(rule)) }
}
