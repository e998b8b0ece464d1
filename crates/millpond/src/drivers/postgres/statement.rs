//! Running prepared statements, with tokio-postgres's own types and with the portable ones.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::{FutureExt, StreamExt};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{RowStream, Statement};

use super::decode::Layout;
use super::error::Work;
use super::link::{Attempt, PgLink};
use super::native::CopyCursor;
use super::protocol::Pooler;
use crate::error::{Error, ErrorKind, Result};
use crate::sql::driver::{Call, Done};
use crate::value::{Collector, Row, Value};

/// A parameter: a portable [`Value`], or one of tokio-postgres's.
pub(crate) trait Param: Sync {
    fn as_sql(&self) -> &(dyn ToSql + Sync);
}

impl Param for Value {
    fn as_sql(&self) -> &(dyn ToSql + Sync) {
        self
    }
}

impl Param for &(dyn ToSql + Sync) {
    fn as_sql(&self) -> &(dyn ToSql + Sync) {
        *self
    }
}

fn untyped<P: Param>(params: &[P]) -> impl ExactSizeIterator<Item = &dyn ToSql> {
    params.iter().map(|param| param.as_sql() as _)
}

/// What [`Link::prepare`](crate::sql::driver::Link::prepare) returns.
pub(crate) struct PgStatement {
    pub(crate) statement: Statement,
    layout: Arc<Layout>,
}

impl PgStatement {
    pub(super) fn new(statement: Statement) -> Self {
        Self { layout: Arc::new(Layout::new(statement.columns())), statement }
    }

    /// The statement of a call that has `given` parameters.
    #[inline]
    pub(super) fn of(call: Call<'_>, given: usize) -> Result<&Self> {
        let this: &Self = (call.prepared.downcast_ref())
            .ok_or_else(|| Error::misuse("the statement was prepared by another driver"))?;
        match this.statement.params().len() {
            wanted if wanted == given => Ok(this),
            wanted => Err(Error::misuse(format!(
                "the statement takes {wanted} parameter{}, and was given {given}",
                if wanted == 1 { "" } else { "s" }
            ))),
        }
    }

    fn typed<'a, P: Param>(&self, params: &'a [P]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
        params.iter().map(P::as_sql).zip(self.statement.params().iter().cloned()).collect()
    }
}

/// Makes the rows of one result portable.
struct Decoding {
    layout: Arc<Layout>,
    /// The layout is known to fit. An unnamed statement's result is described afresh at each run.
    checked: bool,
    rows: Collector,
}

impl Decoding {
    fn decode(&mut self, row: &tokio_postgres::Row) {
        if !self.checked && !self.layout.fits(row.columns()) {
            self.layout = Arc::new(Layout::new(row.columns()));
        }
        self.checked = true;
        self.layout.decode(row, &mut self.rows);
    }
}

/// A result that is being read piece by piece.
pub(super) enum Cursor {
    Rows(RowCursor),
    Copy(CopyCursor),
}

pub(super) struct RowCursor {
    rows: Pin<Box<RowStream>>,
    attempt: Attempt,
    decoding: Decoding,
}

impl PgLink {
    /// Runs a statement and discards its rows.
    pub(crate) async fn native_execute<P: Param>(
        &mut self,
        call: Call<'_>,
        params: &[P],
    ) -> Result<Done> {
        let prepared = PgStatement::of(call, params.len())?;
        let attempt = self.attempt(Work::Statement { atomic: call.text.class.atomic });
        let result = if self.runs_unnamed(call) {
            Box::pin(self.client.execute_typed(&call.text.sql, &prepared.typed(params))).await
        } else {
            // Boxed apart, as in `start`.
            Box::pin(self.client.execute_raw(&prepared.statement, untyped(params))).await
        };
        Ok(Done { rows_affected: self.conclude(attempt, result)?, last_insert_id: None })
    }

    /// Runs a statement and collects its rows.
    pub(crate) async fn native_query<P: Param>(
        &mut self,
        call: Call<'_>,
        params: &[P],
    ) -> Result<Vec<tokio_postgres::Row>> {
        let (prepared, mut rows) = (PgStatement::of(call, params.len())?, Vec::new());
        self.each_row(call, prepared, params, |row| rows.push(row)).await?;
        Ok(rows)
    }

    pub(super) async fn portable_query(
        &mut self,
        call: Call<'_>,
        params: &[Value],
    ) -> Result<Vec<Row>> {
        let prepared = PgStatement::of(call, params.len())?;
        let mut decoding = self.decoding(call, prepared);
        self.each_row(call, prepared, params, |row| decoding.decode(&row)).await?;
        Ok(decoding.rows.take())
    }

    /// Starts a statement whose rows [`Self::poll_native_row`] then yields.
    pub(crate) async fn native_open_cursor<P: Param>(
        &mut self,
        call: Call<'_>,
        params: &[P],
    ) -> Result<()> {
        let prepared = PgStatement::of(call, params.len())?;
        let decoding = self.decoding(call, prepared);
        let attempt = self.attempt(Work::Statement { atomic: call.text.class.atomic });
        let rows = self.start(&call, prepared, params, &attempt).await?;
        self.cursor = Some(Cursor::Rows(RowCursor { rows: Box::pin(rows), attempt, decoding }));
        Ok(())
    }

    /// The cursor's next row. An error ends the rows.
    pub(crate) fn poll_native_row(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<tokio_postgres::Row>>> {
        self.poll_cursor(cx, |_, row| Some(row))
    }

    pub(super) fn poll_portable_row(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Row>>> {
        self.poll_cursor(cx, |decoding, row| {
            decoding.decode(&row);
            decoding.rows.take_one()
        })
    }

    fn poll_cursor<T>(
        &mut self,
        cx: &mut Context<'_>,
        convert: impl FnOnce(&mut Decoding, tokio_postgres::Row) -> Option<T>,
    ) -> Poll<Option<Result<T>>> {
        let Some(Cursor::Rows(cursor)) = &mut self.cursor else { return Poll::Ready(None) };
        let end = match ready!(cursor.rows.poll_next_unpin(cx)) {
            Some(Ok(row)) => return Poll::Ready(convert(&mut cursor.decoding, row).map(Ok)),
            Some(Err(error)) => Err(error),
            None => Ok(()),
        };
        let attempt = cursor.attempt;
        self.cursor = None;
        Poll::Ready(self.conclude(attempt, end).err().map(Err))
    }

    async fn each_row<P: Param>(
        &mut self,
        call: Call<'_>,
        prepared: &PgStatement,
        params: &[P],
        mut take: impl FnMut(tokio_postgres::Row),
    ) -> Result<()> {
        let attempt = self.attempt(Work::Statement { atomic: call.text.class.atomic });
        let mut stream = pin!(self.start(&call, prepared, params, &attempt).await?);
        let result = loop {
            match stream.next().await {
                Some(Ok(row)) => take(row),
                Some(Err(error)) => break Err(error),
                None => break Ok(()),
            }
        };
        self.conclude(attempt, result)
    }

    /// Whether the text is sent again with the run, and the prepare serves only to know its types.
    fn runs_unnamed(&self, call: Call<'_>) -> bool {
        self.pooler == Pooler::Transaction || !call.cached
    }

    fn decoding(&self, call: Call<'_>, prepared: &PgStatement) -> Decoding {
        let checked = !self.runs_unnamed(call);
        Decoding { layout: prepared.layout.clone(), checked, rows: Collector::default() }
    }

    async fn start<P: Param>(
        &mut self,
        call: &Call<'_>,
        prepared: &PgStatement,
        params: &[P],
        attempt: &Attempt,
    ) -> Result<RowStream> {
        let started = if self.runs_unnamed(*call) {
            Box::pin(self.start_unnamed(*call, prepared.typed(params), *attempt)).await?
        } else {
            // Boxed apart, as two small allocations cost far less than one of over a kilobyte.
            Box::pin(self.client.query_raw(&prepared.statement, untyped(params))).await
        };
        started.map_err(|error| self.explain(*attempt, error))
    }

    /// If the result has gained a type that tokio-postgres does not know, it asks the server, and
    /// the answer can queue for ever behind the rows that wait for it. That is the outer error.
    async fn start_unnamed(
        &mut self,
        call: Call<'_>,
        params: Vec<(&(dyn ToSql + Sync), Type)>,
        attempt: Attempt,
    ) -> Result<Result<RowStream, tokio_postgres::Error>> {
        let mut starting = self.client.query_typed_raw(&call.text.sql, params).boxed();
        let pump = &self.pump;
        let started = poll_fn(move |cx| match starting.poll_unpin(cx) {
            Poll::Ready(started) => Poll::Ready(Some(started)),
            Poll::Pending => pump.poll_stuck(attempt.before.sent + 1, cx).map(|()| None),
        });
        if let Some(started) = started.await {
            return Ok(started);
        }
        // This learns the type, so that the next run works.
        self.park_prepare(call.text);
        let message = "the statement's result gained a column of a new type, and could not be read";
        Err(if call.text.class.read_only {
            Error::new(ErrorKind::StalePlan, message).with_proof_not_run()
        } else {
            Error::new(ErrorKind::OutcomeUnknown, format!("{message}; it may have taken effect"))
        })
    }
}
