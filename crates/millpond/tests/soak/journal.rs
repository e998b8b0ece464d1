//! What the callers were told, at one byte for each transfer.

use std::collections::HashMap;

use millpond::{ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Told {
    Acknowledged,
    Failed,
    Unknown,
    /// Its future was dropped, so its caller heard nothing.
    Dropped,
}

#[derive(Default)]
pub struct Journal {
    /// By the transfer's id.
    told: Vec<Told>,
    errors: HashMap<ErrorKind, u64>,
    pub acknowledged: u64,
    pub faults: u64,
}

impl Journal {
    pub fn next_id(&mut self) -> usize {
        self.told.push(Told::Dropped);
        self.told.len() - 1
    }

    pub fn record(&mut self, id: usize, outcome: Result<()>) {
        let Err(error) = outcome else {
            self.acknowledged += 1;
            self.told[id] = Told::Acknowledged;
            return;
        };
        *self.errors.entry(error.kind()).or_default() += 1;
        let unknown = error.kind() == ErrorKind::OutcomeUnknown;
        self.told[id] = if unknown { Told::Unknown } else { Told::Failed };
    }

    /// Compares what was told with the ids that the database has, and sums it up.
    pub fn check(&self, stored: impl Iterator<Item = usize>) -> String {
        let mut copies = vec![0_u32; self.told.len()];
        stored.for_each(|id| copies[id] += 1);
        let transfers = || self.told.iter().copied().zip(copies.iter().copied());
        for (id, (told, copies)) in transfers().enumerate() {
            let allowed = match told {
                Told::Acknowledged => 1..=1,
                Told::Failed => 0..=0,
                Told::Unknown | Told::Dropped => 0..=1,
            };
            assert!(allowed.contains(&copies), "transfer {id} is {told:?}, and has {copies} rows");
        }
        let counts = [Told::Acknowledged, Told::Failed, Told::Unknown, Told::Dropped].map(|kind| {
            let of_kind = || transfers().filter(|&(told, _)| told == kind);
            let stored: u32 = of_kind().map(|(_, copies)| copies).sum();
            format!("{kind:?} {} ({stored} stored)", of_kind().count())
        });
        format!("{}; {} faults; errors {:?}", counts.join(", "), self.faults, self.errors)
    }
}
