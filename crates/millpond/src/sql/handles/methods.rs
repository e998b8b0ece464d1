//! The statement methods, stamped onto each API's pool, connection, transaction and executor
//! trait. They are inherent so that users need import nothing, and a macro because each API takes
//! its parameters in its own form.

/// `$bind` turns `$params` into a `Result<impl Bound<$row>>`. `$target` is the method that gives
/// a [`Target`](super::Target), and `$keeps` the lifetime of a stream.
macro_rules! statement_methods {
    ($vis:vis [$($mut:tt)?] $target:ident $keeps:lifetime, $params:ty, $bind:expr, $row:ty) => {
        /// Runs one statement, and gives the number of rows that it changed.
        #[track_caller]
        $vis fn execute(
            &$($mut)? self,
            sql: impl $crate::AsSql,
            params: $params,
        ) -> impl Future<Output = $crate::Result<u64>> + Send {
            self.$target().execute(sql, $bind(params), |done| Ok(done.rows_affected))
        }

        /// Runs one statement, and gives the rows changed together with the key that it generated.
        #[track_caller]
        $vis fn insert(
            &$($mut)? self,
            sql: impl $crate::AsSql,
            params: $params,
        ) -> impl Future<Output = $crate::Result<$crate::Done>> + Send {
            self.$target().execute(sql, $bind(params), Ok)
        }

        /// Runs one statement, and gives all its rows.
        #[track_caller]
        $vis fn query(
            &$($mut)? self,
            sql: impl $crate::AsSql,
            params: $params,
        ) -> impl Future<Output = $crate::Result<Vec<$row>>> + Send {
            self.$target().query(sql, $bind(params), Ok)
        }

        /// Gives a statement's only row, or fails with `NoRows` or `TooManyRows`.
        #[track_caller]
        $vis fn query_one(
            &$($mut)? self,
            sql: impl $crate::AsSql,
            params: $params,
        ) -> impl Future<Output = $crate::Result<$row>> + Send {
            self.$target().query(sql, $bind(params), $crate::sql::handles::exactly_one)
        }

        /// Gives a statement's only row if it has one, or fails with `TooManyRows`.
        #[track_caller]
        $vis fn query_opt(
            &$($mut)? self,
            sql: impl $crate::AsSql,
            params: $params,
        ) -> impl Future<Output = $crate::Result<Option<$row>>> + Send {
            self.$target().query(sql, $bind(params), $crate::sql::handles::at_most_one)
        }

        /// Like `query`, with each row read as a `T`.
        #[track_caller]
        $vis fn query_as<T: $crate::FromRow<$row>>(
            &$($mut)? self,
            sql: impl $crate::AsSql,
            params: $params,
        ) -> impl Future<Output = $crate::Result<Vec<T>>> + Send {
            self.$target().query(sql, $bind(params), |rows| {
                rows.into_iter().map(|row| T::from_row(&row)).collect()
            })
        }

        /// Like `query_one`, with the row read as a `T`.
        #[track_caller]
        $vis fn query_one_as<T: $crate::FromRow<$row>>(
            &$($mut)? self,
            sql: impl $crate::AsSql,
            params: $params,
        ) -> impl Future<Output = $crate::Result<T>> + Send {
            self.$target().query(sql, $bind(params), |rows| {
                T::from_row(&$crate::sql::handles::exactly_one(rows)?)
            })
        }

        /// Like `query_opt`, with the row read as a `T`.
        #[track_caller]
        $vis fn query_opt_as<T: $crate::FromRow<$row>>(
            &$($mut)? self,
            sql: impl $crate::AsSql,
            params: $params,
        ) -> impl Future<Output = $crate::Result<Option<T>>> + Send {
            self.$target().query(sql, $bind(params), |rows| {
                $crate::sql::handles::at_most_one(rows)?.as_ref().map(T::from_row).transpose()
            })
        }

        /// Gives the first column of a statement's only row.
        #[track_caller]
        $vis fn query_scalar<T>(
            &$($mut)? self,
            sql: impl $crate::AsSql,
            params: $params,
        ) -> impl Future<Output = $crate::Result<T>> + Send
        where
            $row: $crate::Field<T>,
        {
            self.$target().query(sql, $bind(params), |rows| {
                $crate::Field::field_at(&$crate::sql::handles::exactly_one(rows)?, 0)
            })
        }

        /// Runs one statement, and yields its rows as they arrive. The stream has the connection
        /// until it ends or is dropped.
        #[track_caller]
        $vis fn stream(
            &$($mut)? self,
            sql: impl $crate::AsSql,
            params: $params,
        ) -> impl Future<Output = $crate::Result<$crate::Rows<$keeps, $row>>> + Send {
            self.$target().stream(sql, $bind(params))
        }

        /// Runs any number of statements without parameters, on one connection.
        #[track_caller]
        $vis fn script(
            &$($mut)? self,
            sql: impl $crate::AsSql,
        ) -> impl Future<Output = $crate::Result<()>> + Send {
            self.$target().script(sql)
        }

        /// Has the server check a statement now. Statements are cached without this.
        #[track_caller]
        $vis fn prepare(
            &$($mut)? self,
            sql: impl $crate::AsSql,
        ) -> impl Future<Output = $crate::Result<$crate::Statement>> + Send {
            self.$target().prepare(sql)
        }
    };
}
pub(crate) use statement_methods;

/// Gives `$api` its methods, and defines its executor trait. `$more` names a macro for further
/// methods, which is called as `statement_methods` is, up to the first comma.
macro_rules! define_api {
    ($api:ty, $executor:ident, $params:ty, $bind:expr, $row:ty $(, $more:ident)?) => {
        impl $crate::SqlPool<$api> {
            $crate::sql::handles::statement_methods!(pub [] target 'static, $params, $bind, $row);
            $($more!(pub [] target 'static);)?
        }

        impl $crate::SqlConn<$api> {
            $crate::sql::handles::statement_methods!(pub [mut] target '_, $params, $bind, $row);
            $($more!(pub [mut] target '_);)?
        }

        impl $crate::SqlTx<$api> {
            $crate::sql::handles::statement_methods!(pub [mut] target '_, $params, $bind, $row);
            $($more!(pub [mut] target '_);)?
        }

        /// A pool, a connection or a transaction, so that one function can serve all three.
        ///
        /// Take it as `mut ex: impl Executor`, and pass it on as `&mut ex`. On a pool, each call
        /// may get another connection.
        pub trait $executor: $crate::sql::handles::AsTarget<$api> {
            $crate::sql::handles::statement_methods!([mut] as_target '_, $params, $bind, $row);
            $($more!([mut] as_target '_);)?

            /// Opens a transaction or, inside one, a savepoint.
            #[track_caller]
            fn begin(
                &mut self,
            ) -> impl Future<Output = $crate::Result<$crate::ScopedTx<'_, $api>>> + Send {
                self.as_target().begin($crate::TxOptions::default())
            }
        }

        impl<T: $crate::sql::handles::AsTarget<$api>> $executor for T {}
    };
}
pub(crate) use define_api;
