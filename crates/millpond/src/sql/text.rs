//! SQL texts, each classed once for the whole pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::class::{Class, Dialect, classify};

/// Room for the classed texts of one pool, in bytes.
const BUDGET: u64 = 8 << 20;
/// What a text costs beyond its own bytes.
const OVERHEAD: u64 = 256;

/// One SQL text and its class.
#[derive(Debug)]
pub struct Text {
    /// The SQL as the user wrote it.
    pub sql: Arc<str>,
    /// What it may do.
    pub class: Class,
    /// Stands for the text in each connection's statement cache.
    pub(crate) id: u64,
}

/// The texts that a pool has seen lately.
pub struct Texts {
    pub(super) dialect: Dialect,
    trusted: Vec<String>,
    known: Cache<Arc<str>, Arc<Text>, ByLength>,
    next_id: AtomicU64,
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Arc<str>, Arc<Text>> for ByLength {
    fn weight(&self, sql: &Arc<str>, _: &Arc<Text>) -> u64 {
        sql.len() as u64 + OVERHEAD
    }
}

impl Texts {
    /// An empty set. `trusted` names functions that set no session state, in lower case.
    pub fn new(dialect: Dialect, trusted: Vec<String>) -> Self {
        let known = Cache::with_weighter(1024, BUDGET, ByLength);
        Self { dialect, trusted, known, next_id: AtomicU64::new(0) }
    }

    /// The classed form of `sql`.
    pub fn get(&self, sql: &str) -> Arc<Text> {
        self.known.get(sql).unwrap_or_else(|| {
            let class = classify(sql, self.dialect, &self.trusted);
            let id = self.next_id.fetch_add(1, Relaxed);
            let text = Arc::new(Text { sql: sql.into(), class, id });
            self.known.insert(text.sql.clone(), text.clone());
            text
        })
    }
}
