//! Gathers a result's cells into rows. Neighbouring rows share a page, so that a large result
//! takes a few allocations and not several for each row.

use std::sync::Arc;

use super::row::{Page, Slot};
use super::{Cell, Column, Row, Value};

/// A page takes no more rows past this size, so that a kept row does not hold the whole result.
const PAGE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Collector {
    sealed: Vec<Row>,
    open: Option<Draft>,
}

/// A page that is being filled.
pub(crate) struct Draft {
    page: Page,
    rows: usize,
    /// What its cells hold outside the page.
    outside: usize,
}

impl Collector {
    /// Begins a row, to which the caller pushes a cell for each column.
    #[inline]
    pub fn row(&mut self, columns: &Arc<[Column]>) -> &mut Draft {
        let mut room = (columns.len(), 0);
        let ends = |open: &mut Draft| open.is_full() || !Arc::ptr_eq(&open.page.columns, columns);
        if let Some(draft) = self.open.take_if(ends) {
            room = (draft.page.slots.len(), draft.page.text.len().min(PAGE_BYTES) * 9 / 8);
            self.seal(draft);
        }
        let draft = self.open.get_or_insert_with(|| {
            let (slots, text) = (Vec::with_capacity(room.0), String::with_capacity(room.1));
            Draft { page: Page { columns: columns.clone(), slots, text }, rows: 0, outside: 0 }
        });
        draft.rows += 1;
        draft
    }

    /// The rows so far.
    pub fn take(&mut self) -> Vec<Row> {
        if let Some(draft) = self.open.take() {
            self.seal(draft);
        }
        std::mem::take(&mut self.sealed)
    }

    /// The only row so far.
    #[cfg(any(feature = "postgres", feature = "mysql"))]
    pub fn take_one(&mut self) -> Option<Row> {
        self.open.take().map(|draft| Row { page: Arc::new(draft.page), first: 0 })
    }

    fn seal(&mut self, Draft { page, rows, .. }: Draft) {
        let (width, page) = (page.columns.len(), Arc::new(page));
        let pages = std::iter::repeat_n(page, rows).enumerate();
        self.sealed.extend(pages.map(|(row, page)| Row { page, first: row * width }));
    }
}

impl Draft {
    #[inline]
    pub fn push(&mut self, cell: Cell) {
        self.outside += cell.as_ref().map_or(0, held_by);
        self.page.slots.push(Slot::Other(cell));
    }

    #[inline]
    pub fn push_text(&mut self, text: &str) {
        let Page { slots, text: all, .. } = &mut self.page;
        slots.push(Slot::Text(all.len()..all.len() + text.len()));
        all.push_str(text);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        size_of_val(&*self.page.slots) + self.page.text.len() + self.outside >= PAGE_BYTES
    }
}

#[inline]
fn held_by(value: &Value) -> usize {
    match value {
        Value::Text(text) | Value::Decimal(text) | Value::Json(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Array(items) => size_of_val(&**items) + items.iter().map(held_by).sum::<usize>(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_own_cells_across_pages_and_changes_of_columns() {
        let named = |name| Arc::from([Column::new("n", ""), Column::new(name, "")]);
        let (early, late) = (named("early"), named("late"));
        let text = |n: usize| "é".repeat(n * n % 9001);
        let mut collector = Collector::default();
        for n in 0..500 {
            let row = collector.row(if n < 333 { &early } else { &late });
            row.push(Ok(n.into()));
            row.push_text(&text(n));
        }
        let rows = collector.take();
        assert_eq!(rows.len(), 500);
        for (n, row) in rows.iter().enumerate() {
            assert_eq!(row.get::<usize>("n").unwrap(), n);
            assert_eq!(row.get::<String>(if n < 333 { "early" } else { "late" }).unwrap(), text(n));
            assert!(row.get::<Value>(2).is_err());
            assert!(row.page.text.len() < PAGE_BYTES + 2 * 9001);
        }
    }
}
