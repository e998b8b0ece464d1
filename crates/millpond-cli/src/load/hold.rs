//! A sleep that is exact enough to measure with.

use std::time::{Duration, Instant};

/// Keeps `lease` for `time`. tokio's timer overshoots by a millisecond or two, which would swamp a
/// short time and add up along a queue, so a thread sleeps the last stretch.
pub async fn hold<L>(lease: L, time: Duration) {
    const LAST_STRETCH: Duration = Duration::from_millis(2);
    let start = Instant::now();
    if let Some(coarse) = time.checked_sub(LAST_STRETCH) {
        tokio::time::sleep(coarse).await;
    }
    let rest = move || time.saturating_sub(start.elapsed());
    if !rest().is_zero() {
        let _ = tokio::task::spawn_blocking(move || std::thread::sleep(rest())).await;
    }
    drop(lease);
}
