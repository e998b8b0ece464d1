use super::*;

const SECOND: u64 = 1_000_000_000;

fn idle_since(slot: usize, returned_at: u64) -> Idle {
    Idle { slot, returned_at, verified_at: returned_at, expiry: NEVER, ..Idle::default() }
}

fn chores(plan: &Plan) -> Vec<(usize, Chore)> {
    plan.chores.iter().map(|(idle, chore)| (idle.slot, *chore)).collect()
}

#[test]
fn an_empty_pool_has_nothing_to_wake_for() {
    let plan = plan(Snapshot::default(), &Settings::default(), 0);
    assert_eq!((plan.open, plan.can_grow, plan.wake_at), (0, true, NEVER));
}

#[test]
fn connects_are_limited_by_demand_by_max_connecting_and_by_the_cap() {
    let opened = |pool| plan(pool, &Settings::default(), 0).open;
    assert_eq!(opened(Snapshot { waiting: 3, connecting: 1, ..Snapshot::default() }), 2);
    assert_eq!(opened(Snapshot { waiting: 50, connecting: 1, ..Snapshot::default() }), 3);
    assert_eq!(opened(Snapshot { waiting: 50, serving: 7, closing: 2, ..Snapshot::default() }), 1);
}

#[test]
fn a_full_pool_wakes_in_time_for_a_waiter_that_has_yet_to_come() {
    let plan = plan(Snapshot { serving: 10, ..Snapshot::default() }, &Settings::default(), SECOND);
    assert_eq!((plan.can_grow, plan.wake_at), (false, 11 * SECOND));
}

#[test]
fn the_longest_idle_times_out_and_min_size_is_pinged_instead() {
    let idle = vec![idle_since(0, SECOND), idle_since(1, 0)];
    let settings = Settings { min_size: 1, ..Settings::default() };
    let plan = plan(Snapshot { idle, serving: 2, ..Snapshot::default() }, &settings, 500 * SECOND);
    assert_eq!(chores(&plan), [(1, Chore::Close(CloseReason::IdleTime)), (0, Chore::Ping)]);
}

#[test]
fn an_expired_connection_counts_towards_the_idle_cap_first() {
    let idle = vec![idle_since(0, 0), Idle { expiry: 2, ..idle_since(1, 1) }];
    let settings = Settings { max_idle: Some(1), ..Settings::default() };
    let plan = plan(Snapshot { idle, serving: 2, ..Snapshot::default() }, &settings, 2);
    assert_eq!(chores(&plan), [(1, Chore::Close(CloseReason::Lifetime))]);
}

#[test]
fn failing_connects_are_tried_one_at_a_time_after_a_bounded_pause() {
    let mut backoff = Backoff::default();
    (0..100).for_each(|_| backoff.failed(0, 1.0));
    let at = |now| {
        plan(Snapshot { waiting: 9, backoff, ..Snapshot::default() }, &Settings::default(), now)
    };
    assert_eq!((at(1).open, at(1).wake_at), (0, LONGEST_PAUSE));
    assert_eq!((at(LONGEST_PAUSE).open, at(LONGEST_PAUSE).wake_at), (1, 2 * LONGEST_PAUSE));
}
