//! Which end of the queue is served.
//!
//! Arrival order is fair until callers start to give up. From then on every grant would go to one
//! who is about to leave, so the newest is served instead.

/// This many giving up at the head, close together, is overload.
const STRIKES: u8 = 3;
/// This many grants in a row with nobody giving up wipe out the strikes short of overload.
const HEALTHY_RUN: u8 = 8;
/// Nobody giving up for this many nanoseconds ends overload.
const QUIET: u64 = 1_000_000_000;
/// In overload, one grant in this many still goes to the oldest.
const PATIENT_SHARE: u8 = 32;

#[derive(Default)]
pub(super) struct Order {
    pub adaptive: bool,
    strikes: u8,
    last_strike: u64,
    /// Since the last strike or, in overload, since the oldest was last served.
    grants: u8,
}

impl Order {
    pub fn is_newest_first(&self, now: u64) -> bool {
        self.adaptive && self.strikes >= STRIKES && !self.is_quiet(now)
    }

    fn is_quiet(&self, now: u64) -> bool {
        now.saturating_sub(self.last_strike) >= QUIET
    }

    pub fn gave_up(&mut self, at_head: bool, now: u64) {
        if self.is_newest_first(now) {
            self.last_strike = now;
        } else if at_head {
            let earlier = if self.is_quiet(now) { 0 } else { self.strikes };
            *self =
                Self { strikes: earlier.saturating_add(1), last_strike: now, grants: 0, ..*self };
        }
    }

    pub fn emptied(&mut self) {
        self.strikes = 0;
    }

    /// Counts a grant, and says whether it goes to the newest.
    pub fn grants_newest(&mut self, now: u64) -> bool {
        if self.strikes == 0 {
            return false;
        }
        self.grants = (self.grants + 1) % PATIENT_SHARE;
        if self.is_newest_first(now) {
            return self.grants != 0;
        }
        if self.grants >= HEALTHY_RUN {
            self.strikes = 0;
        }
        false
    }
}
