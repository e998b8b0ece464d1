//! The SQL. Clients choose the ids, so a write that is sent twice happens once: the second breaks
//! the primary key. That is what makes it safe to repeat one whose outcome is unknown.

use millpond::{Db, Dialect, ErrorKind, FromRow, Tx, TxOptions};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;

#[derive(Deserialize, FromRow, Serialize)]
pub struct Account {
    pub id: i64,
    pub cents: i64,
}

#[derive(Deserialize, FromRow, Serialize)]
pub struct Order {
    pub id: i64,
    pub account: i64,
    pub item: String,
    pub cents: i64,
}

#[derive(Deserialize)]
pub struct Transfer {
    pub id: i64,
    pub from: i64,
    pub to: i64,
    pub cents: i64,
}

pub async fn create_tables(db: &Db) -> millpond::Result<()> {
    let tables = "
        CREATE TABLE IF NOT EXISTS accounts (
            id BIGINT PRIMARY KEY, cents BIGINT NOT NULL CHECK (cents >= 0));
        CREATE TABLE IF NOT EXISTS orders (
            id BIGINT PRIMARY KEY, account BIGINT NOT NULL, item TEXT NOT NULL,
            cents BIGINT NOT NULL);
        CREATE TABLE IF NOT EXISTS transfers (
            id BIGINT PRIMARY KEY, payer BIGINT NOT NULL, payee BIGINT NOT NULL,
            cents BIGINT NOT NULL)";
    db.script(tables).await
}

pub async fn account(db: &Db, id: i64) -> millpond::Result<Account> {
    db.query_one_as(&sql(db, "SELECT id, cents FROM accounts WHERE id = ?"), (id,)).await
}

pub async fn order(db: &Db, id: i64) -> millpond::Result<Order> {
    let select = sql(db, "SELECT id, account, item, cents FROM orders WHERE id = ?");
    db.query_one_as(&select, (id,)).await
}

pub async fn open_account(db: &Db, account: &Account) -> millpond::Result<u64> {
    let insert = sql(db, "INSERT INTO accounts (id, cents) VALUES (?, ?)");
    db.execute(&insert, (account.id, account.cents)).await
}

/// Records the order and pays for it, or does neither.
pub async fn place_order(db: &Db, order: &Order) -> Result<(), Failure> {
    let insert = sql(db, "INSERT INTO orders (id, account, item, cents) VALUES (?, ?, ?, ?)");
    db.transaction_retrying(TxOptions::new(), async |tx| {
        tx.execute(&insert, (order.id, order.account, order.item.as_str(), order.cents)).await?;
        add(db, tx, order.account, -order.cents).await
    })
    .await
}

/// Moves the money, all of it or none.
pub async fn transfer(db: &Db, transfer: &Transfer) -> Result<(), Failure> {
    let &Transfer { id, from, to, cents } = transfer;
    let insert = sql(db, "INSERT INTO transfers (id, payer, payee, cents) VALUES (?, ?, ?, ?)");
    // Every transfer locks its accounts in order of id, so crossing ones cannot deadlock.
    let mut changes = [(from, -cents), (to, cents)];
    changes.sort_unstable();
    db.transaction_retrying(TxOptions::new(), async |tx| {
        tx.execute(&insert, (id, from, to, cents)).await?;
        for (account, change) in changes {
            add(db, tx, account, change).await?;
        }
        Ok(())
    })
    .await
}

/// The database does the sum and refuses an overdraft. Reading the balance first would race.
async fn add(db: &Db, tx: &mut Tx, account: i64, cents: i64) -> Result<(), Failure> {
    let update = sql(db, "UPDATE accounts SET cents = cents + ? WHERE id = ?");
    match tx.execute(&update, (cents, account)).await {
        Ok(0) => Err(Failure::Refused("no such account")),
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::CheckViolation => {
            Err(Failure::Refused("not enough money"))
        }
        Err(error) => Err(error.into()),
    }
}

/// SQL goes to the server untouched, and PostgreSQL wants `$1` where the others take `?`. This
/// numbers every `?`, even one in a string. A service for one database needs no such thing.
fn sql(db: &Db, text: &'static str) -> String {
    if db.dialect() != Dialect::Postgres {
        return text.to_owned();
    }
    let number = |text: String, n| text.replacen('?', &format!("${n}"), 1);
    (1..=text.matches('?').count()).fold(text.to_owned(), number)
}
