//! The accounts, the tasks that move money between them, and the audit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use millpond::{Db, Dialect, Error, ErrorKind, Result, Tx};
use tokio::time::{sleep, timeout};

use crate::journal::Journal;

const ACCOUNTS: usize = 50;
const OPENING_BALANCE: i64 = 1_000;
const MONEY: i64 = ACCOUNTS as i64 * OPENING_BALANCE;
const LONGEST_THOUGHT: Duration = Duration::from_secs(3);
/// Drops and deadlines come within this, which is on the scale of one transfer.
const LONGEST_FUSE: Duration = Duration::from_millis(40);

pub struct Bank {
    pub db: Db,
    journal: Mutex<Journal>,
}

#[derive(Clone, Copy)]
struct Transfer {
    id: i64,
    payer: i64,
    payee: i64,
    amount: i64,
}

impl Bank {
    pub async fn open(url: &str) -> Self {
        let db = Db::connect(url).await.unwrap();
        let accounts: Vec<_> =
            (0..ACCOUNTS).map(|id| format!("({id}, {OPENING_BALANCE})")).collect();
        // The ledger has no key, which would hide a transfer that ran twice.
        let schema = format!(
            "CREATE TABLE ledger (id BIGINT, payer BIGINT, payee BIGINT, amount BIGINT);
             CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT);
             INSERT INTO accounts VALUES {}",
            accounts.join(", ")
        );
        db.script(schema.as_str()).await.unwrap();
        Self { db, journal: Mutex::default() }
    }

    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap()
    }

    pub async fn work(self: Arc<Self>, stop: Arc<AtomicBool>) {
        loop {
            // In slices, so that a round ends promptly.
            let slice = up_to(LONGEST_THOUGHT / 6);
            for _ in 0..6 {
                if stop.load(Ordering::Relaxed) {
                    return;
                }
                sleep(slice).await;
            }
            let hurried = fastrand::u8(..4) == 0;
            let db = if hurried { self.db.within(up_to(LONGEST_FUSE)) } else { self.db.clone() };
            let errand = async {
                if fastrand::u8(..10) == 0 { count_money(&db).await } else { self.pay(&db).await }
            };
            if fastrand::u8(..4) == 0 {
                let _ = timeout(up_to(LONGEST_FUSE), errand).await;
            } else {
                errand.await;
            }
        }
    }

    async fn pay(&self, db: &Db) {
        let id = self.journal().next_id();
        let account = || fastrand::i64(0..ACCOUNTS as i64);
        let amount = fastrand::i64(1..100);
        let transfer = Transfer { id: id as i64, payer: account(), payee: account(), amount };
        let outcome = transfer.make(db).await.inspect_err(assert_explained);
        self.journal().record(id, outcome);
    }

    pub async fn audit(&self) {
        let dialect = self.db.dialect();
        // One statement, so that both tables come from one snapshot.
        let both = "SELECT id, payer, payee, amount FROM ledger
                    UNION ALL SELECT -1, id, id, balance FROM accounts";
        let rows: Vec<(i64, i64, i64, i64)> = self.db.query_as(both, ()).await.unwrap();
        let (accounts, ledger): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.0 < 0);

        let mut balances = [0; ACCOUNTS];
        for (_, account, _, balance) in accounts {
            balances[account as usize] = balance;
        }
        assert_eq!(balances.iter().sum::<i64>(), MONEY, "{dialect:?}: the money does not add up");
        let mut by_ledger = [OPENING_BALANCE; ACCOUNTS];
        for &(_, payer, payee, amount) in &ledger {
            by_ledger[payer as usize] -= amount;
            by_ledger[payee as usize] += amount;
        }
        assert_eq!(balances, by_ledger, "{dialect:?}: the balances and the ledger disagree");

        println!("{dialect:?}, {} connects:", self.db.stats().connects);
        println!("  {}", self.journal().check(ledger.iter().map(|row| row.0 as usize)));
    }
}

impl Transfer {
    async fn make(self, db: &Db) -> Result<()> {
        let dialect = db.dialect();
        if fastrand::bool() {
            return db.transaction(async move |tx| self.book(tx, dialect).await).await;
        }
        let mut tx = db.begin().await?;
        self.book(&mut tx, dialect).await?;
        tx.commit().await
    }

    async fn book(self, tx: &mut Tx, dialect: Dialect) -> Result<()> {
        let (insert, update) = match dialect {
            Dialect::Postgres => (
                "INSERT INTO ledger VALUES ($1, $2, $3, $4)",
                "UPDATE accounts SET balance = balance + $1 WHERE id = $2",
            ),
            _ => (
                "INSERT INTO ledger VALUES (?, ?, ?, ?)",
                "UPDATE accounts SET balance = balance + ? WHERE id = ?",
            ),
        };
        tx.execute(insert, (self.id, self.payer, self.payee, self.amount)).await?;
        // Rows are locked in order, so that no transfer waits out a deadlock.
        let mut changes = [(self.payer, -self.amount), (self.payee, self.amount)];
        changes.sort_unstable();
        for (account, change) in changes {
            assert_eq!(tx.execute(update, (change, account)).await?, 1);
            if fastrand::u8(..4) == 0 {
                sleep(up_to(Duration::from_millis(4))).await;
            }
        }
        Ok(())
    }
}

/// A connection that still has part of another borrower's transfer gives the wrong sum.
async fn count_money(db: &Db) {
    match db.query_as::<(i64,)>("SELECT balance FROM accounts", ()).await {
        Ok(rows) => assert_eq!(rows.iter().map(|row| row.0).sum::<i64>(), MONEY),
        Err(error) => assert_explained(&error),
    }
}

/// Any other error, such as a cancel that hits the wrong borrower, is the pool's doing.
fn assert_explained(error: &Error) {
    use ErrorKind::{AcquireTimeout, Connect, ConnectionLost, DeadlineExceeded, OutcomeUnknown};
    let explained = [AcquireTimeout, Connect, ConnectionLost, DeadlineExceeded, OutcomeUnknown];
    assert!(explained.contains(&error.kind()), "no fault explains {error:?}");
}

pub fn up_to(longest: Duration) -> Duration {
    longest.mul_f64(fastrand::f64())
}
