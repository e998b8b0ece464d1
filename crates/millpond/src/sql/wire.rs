//! A link and the statements prepared on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashlink::LruCache;

use super::driver::{Call, Dialect, Link, Prepared, Text};
use super::manager::Common;
use crate::error::{Error, Result};
use crate::pool::Meter;

/// SQL as one call uses it.
pub struct Sql {
    pub(crate) text: Arc<Text>,
    /// Whether it may stay prepared afterwards.
    pub(crate) cached: bool,
}

pub(crate) struct Wire {
    pub link: Box<dyn Link>,
    pub(super) common: Arc<Common>,
    pub(super) meter: Arc<Meter>,
    /// By [`Text::id`].
    cache: LruCache<u64, Prepared>,
    /// The pool's count of schema changes when the cache was last emptied.
    schema: u64,
    /// A statement prepared for one call.
    uncached: Option<Prepared>,
    /// Nothing of the present call has been sent except its prepare.
    pub(super) preparing: bool,
    /// The present call has yet to send what would commit it, so giving it up undoes it.
    pub revocable: bool,
}

impl Wire {
    pub(super) fn new(link: Box<dyn Link>, common: Arc<Common>) -> Self {
        Self {
            link,
            schema: common.schema_changes.load(Relaxed),
            common,
            meter: Arc::default(),
            cache: LruCache::new_unbounded(),
            uncached: None,
            preparing: false,
            revocable: false,
        }
    }

    /// Prepares `sql` unless it is cached.
    pub async fn prepared<'a>(&'a mut self, sql: &'a Sql) -> Result<(&'a mut dyn Link, Call<'a>)> {
        let Sql { text, cached } = sql;
        let cached = *cached && self.common.settings.statement_cache_capacity > 0;
        if !(cached && self.lookup(text).is_some()) {
            Box::pin(self.prepare(text, cached)).await?;
        }
        let prepared = if cached { self.cache.peek(&text.id) } else { self.uncached.as_ref() };
        let prepared = prepared.ok_or_else(|| Error::misuse("the statement was not prepared"))?;
        Ok((&mut *self.link, Call { text, prepared, cached }))
    }

    async fn prepare(&mut self, text: &Arc<Text>, cached: bool) -> Result<()> {
        self.make_room(usize::from(cached));
        self.preparing = true;
        let prepared = self.link.prepare(text).await.map_err(Error::with_proof_not_run)?;
        self.preparing = false;
        if cached {
            self.keep(text, prepared);
        } else {
            self.uncached = Some(prepared);
        }
        Ok(())
    }

    /// The cached statement for `text`, if there is one that the schema has not outdated.
    #[inline]
    pub fn lookup(&mut self, text: &Text) -> Option<&Prepared> {
        let schema = self.common.schema_changes.load(Relaxed);
        if std::mem::replace(&mut self.schema, schema) != schema {
            self.release_all();
        }
        self.cache.get(&text.id).inspect(|_| self.meter.cache_hits.add(1))
    }

    /// Whether [`Self::lookup`] would find `text`.
    #[cfg(feature = "postgres")]
    pub fn has(&self, text: &Text) -> bool {
        self.schema == self.common.schema_changes.load(Relaxed) && self.cache.contains_key(&text.id)
    }

    #[cfg(feature = "postgres")]
    pub fn count_statement(&self) {
        self.meter.statements.add(1);
    }

    /// Caches a statement that has just been prepared.
    pub fn keep(&mut self, text: &Text, prepared: Prepared) {
        self.meter.cache_misses.add(1);
        if let Some(replaced) = self.cache.insert(text.id, prepared) {
            self.link.release(replaced);
        }
        self.make_room(0);
    }

    fn make_room(&mut self, for_more: usize) {
        self.release_uncached();
        while self.cache.len() + for_more > self.common.settings.statement_cache_capacity
            && let Some((_, oldest)) = self.cache.remove_lru()
        {
            self.link.release(oldest);
        }
    }

    #[inline]
    pub(super) fn release_uncached(&mut self) {
        if let Some(prepared) = self.uncached.take() {
            self.meter.cache_misses.add(1);
            self.link.release(prepared);
        }
    }

    #[cold]
    fn release_all(&mut self) {
        for (_, prepared) in self.cache.drain() {
            self.link.release(prepared);
        }
    }

    /// For when session state is about to change. MySQL ties a statement to the database and the
    /// `sql_mode` of its prepare, so after `USE` a cached one would read the former database.
    pub(super) fn release_state_bound(&mut self) {
        if self.common.texts.dialect == Dialect::MySql {
            self.release_all();
        }
    }

    /// For when the server has dropped the statements itself.
    pub(super) fn forget_statements(&mut self) {
        self.cache.clear();
    }

    /// One stale statement means that others may be, on every connection. They all prepare again,
    /// so that a migration costs the pool one error at most.
    pub(crate) fn schema_changed(&mut self) {
        let changes = &self.common.schema_changes;
        let _ = changes.compare_exchange(self.schema, self.schema + 1, Relaxed, Relaxed);
    }
}

/// The link of a native pool, as its driver's own type.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub(crate) fn native<L: Link>(link: &mut dyn Link) -> &mut L {
    (link as &mut dyn std::any::Any)
        .downcast_mut()
        .expect("a native pool opens only its own driver's links")
}
