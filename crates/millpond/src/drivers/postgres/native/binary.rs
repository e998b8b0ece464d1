//! Rows in `COPY`'s binary format.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_postgres::types::{FromSql, FromSqlOwned, IsNull, ToSql, Type, WrongType};

use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::value::Field;

/// The signature, no flags and no extension.
pub(super) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const TRAILER: &[u8] = b"\xff\xff";

/// Names and types.
pub(super) type Columns = Arc<[(String, Type)]>;

/// A row for `copy_in_rows`: a tuple, a slice, array or `Vec` of values, or a type of your own.
pub trait ToCopyRow {
    /// Puts one value for each column, in order.
    fn write(&self, row: &mut RowWriter<'_>) -> Result<()>;
}

/// Takes the values of one [`ToCopyRow`].
#[derive(Debug)]
pub struct RowWriter<'a> {
    out: &'a mut BytesMut,
    columns: &'a [(String, Type)],
    written: usize,
}

impl RowWriter<'_> {
    /// Writes the next column's value. After an error, nothing is written.
    #[inline]
    pub fn put<T: ToSql + ?Sized>(&mut self, value: &T) -> Result<()> {
        let Some((name, ty)) = self.columns.get(self.written) else {
            return Err(self.miscounted("more"));
        };
        let start = self.out.len();
        self.out.put_i32(-1);
        let length = value.to_sql_checked(ty, self.out).and_then(|null| match null {
            IsNull::Yes => Ok(None),
            IsNull::No => Ok(Some(i32::try_from(self.out.len() - start - 4)?)),
        });
        match length {
            Ok(Some(length)) => self.out[start..start + 4].copy_from_slice(&length.to_be_bytes()),
            Ok(None) => self.out.truncate(start + 4),
            Err(cause) => {
                self.out.truncate(start);
                return Err(unfit("write", name, cause));
            }
        }
        self.written += 1;
        Ok(())
    }

    fn miscounted(&self, how: &str) -> Error {
        Error::misuse(format!("it has {how} values than the {} columns", self.columns.len()))
    }
}

fn unfit(verb: &str, column: &str, cause: BoxError) -> Error {
    Error::conversion(format!("cannot {verb} column {column:?}: {cause}")).with_source(cause)
}

#[inline]
pub(super) fn write_row(
    row: &impl ToCopyRow,
    columns: &[(String, Type)],
    out: &mut BytesMut,
) -> Result<()> {
    // The server describes at most 1,664 columns.
    out.put_u16(columns.len() as u16);
    let mut writer = RowWriter { out, columns, written: 0 };
    row.write(&mut writer)?;
    if writer.written < columns.len() { Err(writer.miscounted("fewer")) } else { Ok(()) }
}

impl<R: ToCopyRow + ?Sized> ToCopyRow for &R {
    fn write(&self, row: &mut RowWriter<'_>) -> Result<()> {
        R::write(self, row)
    }
}

impl ToCopyRow for [&(dyn ToSql + Sync)] {
    fn write(&self, row: &mut RowWriter<'_>) -> Result<()> {
        self.iter().try_for_each(|value| row.put(*value))
    }
}

impl<const N: usize> ToCopyRow for [&(dyn ToSql + Sync); N] {
    fn write(&self, row: &mut RowWriter<'_>) -> Result<()> {
        self.as_slice().write(row)
    }
}

impl ToCopyRow for Vec<&(dyn ToSql + Sync)> {
    fn write(&self, row: &mut RowWriter<'_>) -> Result<()> {
        self.as_slice().write(row)
    }
}

/// Implements [`ToCopyRow`] for the tuple of these types, and for each shorter one.
macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: ToSql, $($rest: ToSql),*> ToCopyRow for ($first, $($rest,)*) {
            #[inline]
            #[expect(non_snake_case)]
            fn write(&self, row: &mut RowWriter<'_>) -> Result<()> {
                let ($first, $($rest,)*) = self;
                row.put($first)?;
                $(row.put($rest)?;)*
                Ok(())
            }
        }
        tuples!($($rest)*);
    };
}
tuples!(A B C D E F G H I J K L M N O P);

/// A row from `copy_out_rows`. [`FromRow`](crate::FromRow) reads structs and tuples from it.
pub struct CopyRow {
    data: Bytes,
    /// Where each value is in `data`, unless it is NULL.
    values: Vec<Option<Range<usize>>>,
    columns: Columns,
}

impl CopyRow {
    /// Reads one message of the server's, which has a row or else the trailer.
    pub(super) fn parse(data: Bytes, columns: &Columns) -> Result<Option<Self>> {
        // No row starts like the header, which would read as 20,551 columns.
        let mut rest = data.strip_prefix(HEADER).unwrap_or(&data);
        if rest == TRAILER {
            return Ok(None);
        }
        let malformed = || Error::new(ErrorKind::Conversion, "a copied row does not fit its query");
        if rest.try_get_u16().ok().map(usize::from) != Some(columns.len()) {
            return Err(malformed());
        }
        let mut values = Vec::with_capacity(columns.len());
        for _ in 0..columns.len() {
            let length = usize::try_from(rest.try_get_i32().map_err(|_| malformed())?).ok();
            let start = data.len() - rest.len();
            rest = rest.get(length.unwrap_or(0)..).ok_or_else(malformed)?;
            values.push(length.map(|length| start..start + length));
        }
        Ok(Some(Self { data, values, columns: columns.clone() }))
    }

    /// The value of the column at `index`, counted from 0.
    pub fn get<'a, T: FromSql<'a>>(&'a self, index: usize) -> Result<T> {
        let Some(((name, ty), value)) = self.columns.get(index).zip(self.values.get(index)) else {
            let count = self.columns.len();
            return Err(Error::conversion(format!("no column {index} in a row of {count}")));
        };
        if !T::accepts(ty) {
            return Err(unfit("read", name, WrongType::new::<T>(ty.clone()).into()));
        }
        let value = value.clone().map(|range| &self.data[range]);
        T::from_sql_nullable(ty, value).map_err(|cause| unfit("read", name, cause))
    }
}

impl<T: FromSqlOwned> Field<T> for CopyRow {
    fn field_by_name(&self, name: &str) -> Result<T> {
        let index = self.columns.iter().position(|(column, _)| column == name);
        self.get(index.ok_or_else(|| Error::conversion(format!("no column is named {name:?}")))?)
    }

    fn field_at(&self, index: usize) -> Result<T> {
        self.get(index)
    }
}

impl fmt::Debug for CopyRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyRow").field("columns", &self.columns).finish_non_exhaustive()
    }
}
