//! What holds on every database, through pool, connection and transaction.

mod deadlines;
mod hooks;
mod statements;
mod streams;
mod transactions;
mod values;
