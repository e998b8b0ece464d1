//! A bug on purpose, served only with `DEMO_LEAK=1`, to show how a leak is found. Do not copy it.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::post;
use millpond::{Db, Tx};

use crate::failure::Failure;

/// Transactions that wait for a checkout that never comes. Each keeps its connection.
static BASKETS: Mutex<Vec<Tx>> = Mutex::new(Vec::new());

pub fn router(db: &Db) -> Router {
    Router::new().route("/demo/leak", post(leak).with_state(db.within(Duration::from_secs(2))))
}

async fn leak(State(db): State<Db>) -> Result<(), Failure> {
    let mut basket = db.begin().await?; // The leak starts here.
    basket.query("SELECT count(*) FROM orders", ()).await?;
    BASKETS.lock().unwrap_or_else(PoisonError::into_inner).push(basket);
    Ok(())
}
