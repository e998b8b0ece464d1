use super::*;

#[derive(Clone, Copy)]
enum Server {
    Up,
    Tolerable,
    Slow,
    Silent,
    Down,
    Rejects,
}
use Server::*;

fn hosts(count: u16, random: bool) -> Arc<Hosts> {
    let address = Some(IpAddr::from([127, 0, 0, 1]));
    let host = |port| Host::Tcp { name: format!("db{port}"), address, port };
    Hosts::new((0..count).map(host).collect(), random)
}

async fn reach(hosts: &Arc<Hosts>, servers: &[Server]) -> Result<Target> {
    let attempt = |target: Target| async move {
        match servers[target.index] {
            Up => {}
            Tolerable => return Ok(Found::Tolerable(target)),
            Slow => tokio::time::sleep(STAGGER * 5).await,
            Silent => std::future::pending().await,
            Down => return Err(Error::new(ErrorKind::Connect, "refused")),
            Rejects => {
                return Err(Error::new(ErrorKind::ConnectRejected, "bad login").with_code("28P01"));
            }
        }
        Ok(Found::Wanted(target))
    };
    hosts.connect(attempt).await
}

/// The winner, and how long it took.
async fn winner(hosts: &Arc<Hosts>, servers: &[Server]) -> (usize, Duration) {
    let started = Instant::now();
    (reach(hosts, servers).await.unwrap().index, started.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_silent_host_costs_one_stagger_and_then_goes_last_for_a_while() {
    let hosts = hosts(2, false);
    assert_eq!(winner(&hosts, &[Silent, Up]).await, (1, STAGGER));
    assert_eq!(winner(&hosts, &[Silent, Up]).await, (1, Duration::ZERO));
    tokio::time::sleep(MEMORY).await;
    assert_eq!(winner(&hosts, &[Up, Up]).await, (0, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_failure_starts_the_next_at_once_and_a_slow_host_still_wins() {
    assert_eq!(winner(&hosts(3, false), &[Down, Rejects, Up]).await, (2, Duration::ZERO));
    assert_eq!(winner(&hosts(3, false), &[Slow, Down, Silent]).await, (0, STAGGER * 5));
}

#[tokio::test(start_paused = true)]
async fn a_demoted_host_goes_last_and_is_still_tried() {
    let hosts = hosts(2, false);
    let first = reach(&hosts, &[Up, Up]).await.unwrap();
    assert!(first.has_alternatives());
    first.demote();
    assert_eq!(winner(&hosts, &[Up, Up]).await.0, 1);
    assert_eq!(winner(&hosts, &[Up, Down]).await.0, 0);
}

#[tokio::test(start_paused = true)]
async fn a_connect_in_progress_does_not_undo_a_demotion() {
    let hosts = hosts(2, false);
    let first = reach(&hosts, &[Up, Up]).await.unwrap();
    let attempt = |target: Target| {
        first.demote();
        std::future::ready(Ok(Found::Wanted(target.index)))
    };
    assert_eq!(hosts.connect(attempt).await.unwrap(), 0);
    assert_eq!(winner(&hosts, &[Up, Up]).await.0, 1);
}

#[tokio::test(start_paused = true)]
async fn a_tolerable_host_serves_only_for_want_of_a_better() {
    let hosts = hosts(2, false);
    assert_eq!(winner(&hosts, &[Tolerable, Up]).await, (1, Duration::ZERO));
    assert_eq!(winner(&hosts, &[Tolerable, Silent]).await, (0, STAGGER * 2));
    assert_eq!(winner(&hosts, &[Tolerable, Silent]).await, (0, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn the_error_names_each_host_and_is_final_only_if_all_are() {
    let error = reach(&hosts(2, false), &[Rejects, Down]).await.err().unwrap();
    assert_eq!(error.to_string(), "db0:0: bad login; db1:1: refused");
    assert_eq!((error.kind(), error.code()), (ErrorKind::Connect, Some("28P01")));
    let error = reach(&hosts(2, false), &[Rejects, Rejects]).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::ConnectRejected);
}

#[tokio::test(start_paused = true)]
async fn random_order_reaches_every_host() {
    let hosts = hosts(3, true);
    let mut seen = [false; 3];
    for _ in 0..200 {
        seen[winner(&hosts, &[Up; 3]).await.0] = true;
    }
    assert_eq!(seen, [true; 3]);
}
