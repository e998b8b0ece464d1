//! The place where one slot's item rests while it is idle.

#[cfg(not(millpond_loom))]
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

#[cfg(not(millpond_loom))]
use crossbeam_utils::atomic::AtomicCell;
#[cfg(millpond_loom)]
use {loom::sync::atomic::AtomicBool, modelled::AtomicCell};

pub(super) struct Cell<T> {
    /// Pointer-sized, so its swap is one acquire-release instruction.
    item: AtomicCell<Option<Box<T>>>,
    /// Lets a search skip a busy slot without writing to its cache line. Only whoever holds the
    /// item writes it, and it is true for at least as long as the item is here.
    full: AtomicBool,
}

impl<T> Cell<T> {
    pub fn new() -> Self {
        Self { item: AtomicCell::new(None), full: AtomicBool::new(false) }
    }

    #[inline]
    pub fn looks_full(&self) -> bool {
        self.full.load(Relaxed)
    }

    #[inline]
    pub fn take(&self) -> Option<Box<T>> {
        self.item.swap(None).inspect(|_| self.full.store(false, Relaxed))
    }

    /// A slot has one item, so the cell is empty.
    #[inline]
    pub fn fill(&self, item: Box<T>) {
        self.full.store(true, Relaxed);
        self.item.swap(Some(item));
    }
}

/// The same swap in terms that loom can see: the atomic holds a key to the value.
#[cfg(millpond_loom)]
mod modelled {
    use std::sync::Mutex;

    use loom::sync::atomic::{AtomicUsize, Ordering::AcqRel};
    use slab::Slab;

    pub struct AtomicCell<V> {
        key: AtomicUsize,
        values: Mutex<Slab<V>>,
    }

    impl<V> AtomicCell<V> {
        pub fn new(value: V) -> Self {
            let mut values = Slab::new();
            Self { key: AtomicUsize::new(values.insert(value)), values: Mutex::new(values) }
        }

        pub fn swap(&self, value: V) -> V {
            let new = self.values.lock().unwrap().insert(value);
            let old = self.key.swap(new, AcqRel);
            self.values.lock().unwrap().remove(old)
        }
    }
}
