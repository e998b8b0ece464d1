use std::time::{Duration, Instant};

use crate::PATIENCE;

const INTERVAL: Duration = Duration::from_millis(10);

/// Polls `condition` until it holds, and panics with `what` after 90 seconds of real time.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(INTERVAL).await;
    }
}

pub(crate) fn block_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(INTERVAL);
    }
}
