//! A manager that follows a script and keeps its own count of what the pool does.

use std::future::pending;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::try_join_all;
use millpond::{Condition, Lease, Manager, PoolBuilder, Result};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

pub type Pool = millpond::Pool<Fake>;

/// How a method of the manager behaves.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Step {
    #[default]
    Works,
    Takes(Duration),
    Fails,
    /// Fails in a way that waiting cannot cure.
    Denied,
    Hangs,
    Panics,
}

impl Step {
    async fn run(self) -> io::Result<()> {
        match self {
            Self::Works => {}
            Self::Takes(time) => sleep(time).await,
            Self::Fails => return Err(io::Error::other("connection refused")),
            Self::Denied => {
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, "wrong password"));
            }
            Self::Hangs => pending().await,
            Self::Panics => panic!("scripted panic"),
        }
        Ok(())
    }

    fn works(self) -> bool {
        assert!(self != Self::Panics, "scripted panic");
        self == Self::Works
    }
}

#[derive(Default)]
pub struct Script {
    pub connect: Step,
    pub ping: Step,
    pub clean: Step,
    pub close: Step,
    pub is_alive: Step,
    pub condition: Step,

    pub dials: usize,
    pub pings: usize,
    /// Connections and dials that exist now, and the most there have been.
    pub live: usize,
    pub peak: usize,
    /// When each connection was closed by the pool.
    pub closed_at: Vec<Instant>,
}

#[derive(Clone, Default)]
pub struct Fake(Arc<Mutex<Script>>);

impl Fake {
    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap()
    }
}

pub struct Connection {
    /// The number of its dial, from 1.
    pub id: usize,
    pub condition: Condition,
    fake: Fake,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.fake.script().live -= 1;
    }
}

impl Manager for Fake {
    type Connection = Connection;
    type Error = io::Error;

    async fn connect(&self) -> io::Result<Connection> {
        let (id, step) = {
            let mut script = self.script();
            script.dials += 1;
            script.live += 1;
            script.peak = script.peak.max(script.live);
            (script.dials, script.connect)
        };
        let connection = Connection { id, condition: Condition::Clean, fake: self.clone() };
        step.run().await.map(|()| connection)
    }

    fn is_permanent(&self, error: &io::Error) -> bool {
        error.kind() == io::ErrorKind::PermissionDenied
    }

    fn condition(&self, connection: &mut Connection) -> Condition {
        let step = self.script().condition;
        if step.works() { connection.condition } else { Condition::Broken }
    }

    async fn clean(&self, connection: &mut Connection) -> io::Result<bool> {
        let step = self.script().clean;
        step.run().await?;
        connection.condition = Condition::Clean;
        Ok(true)
    }

    fn is_alive(&self, _: &mut Connection) -> bool {
        let step = self.script().is_alive;
        step.works()
    }

    async fn ping(&self, _: &mut Connection) -> io::Result<()> {
        self.script().pings += 1;
        let step = self.script().ping;
        step.run().await
    }

    async fn close(&self, _connection: Connection) {
        let step = self.script().close;
        let _ = step.run().await;
        self.script().closed_at.push(Instant::now());
    }
}

pub fn builder(max_size: usize) -> PoolBuilder<Fake> {
    Pool::builder(Fake::default()).max_size(max_size)
}

pub fn open(max_size: usize) -> Pool {
    builder(max_size).open().unwrap()
}

pub fn script(pool: &Pool) -> MutexGuard<'_, Script> {
    pool.manager().script()
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Paused time moves only once every task has run as far as it can.
pub async fn settle() {
    sleep(millis(1)).await;
}

pub async fn hold(pool: &Pool, count: usize) -> Vec<Lease<Fake>> {
    try_join_all((0..count).map(|_| pool.acquire())).await.unwrap()
}

/// Starts an acquire in a task of its own, and lets it reach the queue.
pub async fn waiter(pool: &Pool) -> JoinHandle<Result<Lease<Fake>>> {
    let pool = pool.clone();
    let task = tokio::spawn(async move { pool.acquire().await });
    settle().await;
    task
}

/// Runs `tasks` borrowers at once, each holding a lease for `time`, `turns` times over.
pub async fn borrow(pool: &Pool, tasks: usize, turns: usize, time: Duration) {
    let spawn = |_| {
        let pool = pool.clone();
        tokio::spawn(async move {
            for _ in 0..turns {
                let _lease = pool.acquire().await.unwrap();
                sleep(time).await;
            }
        })
    };
    try_join_all((0..tasks).map(spawn)).await.unwrap();
}

/// Checks that nothing is in use, that the books balance, and that every slot can be leased.
pub async fn assert_whole(pool: &Pool) {
    settle().await;
    let stats = pool.stats();
    assert_eq!((stats.in_use, stats.waiting, stats.cleaning), (0, 0, 0), "{stats:?}");
    assert_eq!(stats.open, stats.idle);
    assert_eq!(stats.open as u64, stats.connects - stats.closes);
    assert_eq!(stats.open + stats.connecting, script(pool).live);
    let _all = hold(pool, stats.max_size).await;
    assert_eq!(pool.stats().in_use, stats.max_size);
    assert_eq!(script(pool).peak, stats.max_size);
}
