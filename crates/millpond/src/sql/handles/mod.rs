//! The types that users hold, each generic over the [`Api`](super::work::Api) that it speaks.

mod builder;
mod conn;
mod methods;
mod pool;
mod rows;
mod statement;
mod target;
mod tx;

pub use builder::SqlBuilder;
pub use conn::SqlConn;
pub(crate) use methods::{define_api, statement_methods};
pub use pool::SqlPool;
pub use rows::Rows;
pub use statement::{AsSql, Statement, Uncached};
pub use target::{AsTarget, Target};
pub(crate) use target::{at_most_one, exactly_one};
pub use tx::{ScopedTx, SqlTx};
