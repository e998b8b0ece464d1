//! `COPY ... FROM STDIN`.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, Stream};

use super::super::error;
use super::Postgres;
use super::binary::{Columns, HEADER, TRAILER, ToCopyRow, write_row};
use super::sql::{Direction, columns_of, direction, late_failure, link, prepare, quoted};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::sql::driver::Class;
use crate::sql::handles::{AsSql, Target};
use crate::sql::wire::{Sql, Wire};
use crate::sql::work::{Origin, Work};

/// How many bytes go into one message.
const CHUNK: usize = 32 << 10;

pub(super) fn chunks<B: AsRef<[u8]>, E: Into<BoxError>>(
    mut target: Target<'_, '_, Postgres>,
    sql: impl AsSql,
    data: impl Stream<Item = Result<B, E>> + Send,
) -> impl Future<Output = Result<u64>> + Send {
    let sql = target.classify(&sql);
    let encode = |chunk: B, _: &Columns, out: &mut BytesMut| {
        out.extend_from_slice(chunk.as_ref());
        Ok(())
    };
    let work = match direction(&sql) {
        Some(Direction::In) => Ok(CopyIn { sql, shape: None, source: Encoded::new(data, encode) }),
        _ => Err(Error::misuse("copy_in() takes a COPY ... FROM STDIN statement")),
    };
    target.run(work, Ok)
}

pub(super) fn rows<R: ToCopyRow, E: Into<BoxError>>(
    mut target: Target<'_, '_, Postgres>,
    table: &str,
    columns: &[&str],
    rows: impl Stream<Item = Result<R, E>> + Send,
) -> impl Future<Output = Result<u64>> + Send {
    let mut index = 0_u64;
    let encode = move |row: R, columns: &Columns, out: &mut BytesMut| {
        write_row(&row, columns, out)
            .map_err(|error| error.context(format!("the row at index {index} cannot be copied")))?;
        index += 1;
        Ok(())
    };
    let work = names(table, columns).map(|(table, columns)| CopyIn {
        sql: target.classify(&format!("COPY {table} ({columns}) FROM STDIN (FORMAT binary)")),
        shape: Some(target.classify(&format!("SELECT {columns} FROM {table}"))),
        source: Encoded::new(rows, encode),
    });
    target.run(work, Ok)
}

fn names(table: &str, columns: &[&str]) -> Result<(String, String)> {
    if columns.is_empty() {
        return Err(Error::misuse("copying rows in takes at least one column"));
    }
    let table: Vec<_> = table.splitn(2, '.').map(quoted).collect::<Result<_>>()?;
    let columns: Vec<_> = columns.iter().copied().map(quoted).collect::<Result<_>>()?;
    Ok((table.join("."), columns.join(", ")))
}

/// Where the data comes from.
trait Source: Send {
    /// Adds to `out` until it holds a chunk. Gives `false` at the end of the data.
    fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        columns: &Columns,
        out: &mut BytesMut,
    ) -> Poll<Result<bool>>;
}

/// The user's stream, and what turns its items into bytes.
struct Encoded<S, F> {
    items: Pin<Box<S>>,
    encode: F,
}

impl<S, F> Encoded<S, F> {
    fn new(items: S, encode: F) -> Self {
        Self { items: Box::pin(items), encode }
    }
}

impl<T, E: Into<BoxError>, S, F> Source for Encoded<S, F>
where
    S: Stream<Item = Result<T, E>> + Send,
    F: FnMut(T, &Columns, &mut BytesMut) -> Result<()> + Send,
{
    fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        columns: &Columns,
        out: &mut BytesMut,
    ) -> Poll<Result<bool>> {
        while out.len() < CHUNK {
            let Some(item) = ready!(self.items.as_mut().poll_next(cx)) else {
                return Poll::Ready(Ok(false));
            };
            (self.encode)(item.map_err(|cause| source_failed(cause.into()))?, columns, out)?;
        }
        Poll::Ready(Ok(true))
    }
}

fn source_failed(cause: BoxError) -> Error {
    let message = format!("the COPY was cancelled, because its source failed: {cause}");
    Error::new(ErrorKind::Cancelled, message).with_source(cause)
}

struct CopyIn<S> {
    sql: Sql,
    /// For typed rows, a query that has their columns.
    shape: Option<Sql>,
    source: S,
}

impl<S: Source> Work for CopyIn<S> {
    type Output = u64;

    fn describe(&self) -> (Origin, Class) {
        (Origin::Statement, Class { copies: false, ..self.sql.text.class })
    }

    async fn run(&mut self, wire: &mut Wire) -> Result<u64> {
        wire.revocable = true;
        let (columns, header, trailer) = match &self.shape {
            Some(query) => (columns_of(wire, query).await?, HEADER, TRAILER),
            None => (Columns::default(), &[][..], &[][..]),
        };
        let statement = prepare(wire, &self.sql).await?;
        let pg = link(wire);
        let attempt = pg.attempt(error::Work::Statement { atomic: true });
        let sink = pg.client.copy_in::<_, Bytes>(&statement).await;
        // On each early return, dropping the sink aborts the COPY.
        let mut sink = pin!(sink.map_err(|error| pg.explain(attempt, error))?);

        // What is taken from the source is gone, so no error from here on allows a retry.
        let mut out = BytesMut::from(header);
        let mut more = true;
        while more {
            out.reserve(CHUNK);
            let filled = poll_fn(|cx| match pg.pump.poll_copy_refused(cx) {
                Poll::Ready(()) => Poll::Ready(None),
                Poll::Pending => self.source.poll_fill(cx, &columns, &mut out).map(Some),
            });
            let Some(filled) = filled.await else { break };
            more = filled.map_err(Error::without_proof)?;
            if !more {
                out.extend_from_slice(trailer);
            }
            while out.len() >= CHUNK || !(more || out.is_empty()) {
                let sent = sink.feed(out.split_to(out.len().min(CHUNK)).freeze()).await;
                sent.map_err(|error| pg.explain(attempt, error).without_proof())?;
            }
        }

        // If the server has refused the data, this only fetches its reason.
        wire.revocable = more;
        let committed = async {
            let count = sink.as_mut().finish().await?;
            sink.as_mut().finish().await.map(drop).or_else(late_failure).map(|()| count)
        };
        let result = committed.await;
        link(wire).conclude(attempt, result).map_err(Error::without_proof)
    }
}
