//! Runs each example as a program, against real servers.

/// Runs `async fn $test(Store)` on each database.
macro_rules! on_every_database {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use testkit::{MySql, Postgres};

            use crate::service::Store;

            #[tokio::test]
            async fn sqlite() {
                super::$test(Store::sqlite()).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$test(Store::on(Postgres::shared())).await;
            }

            #[tokio::test]
            async fn mysql() {
                super::$test(Store::on(MySql::shared())).await;
            }
        }
    )+};
}

mod leak;
mod orders;
mod others;
mod program;
mod service;
