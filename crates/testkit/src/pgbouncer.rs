use crate::daemon::Daemon;
use crate::postgres::{Postgres, psql};
use crate::programs::{self, or_panic};
use crate::server::{PASSWORD, Server, USER};

/// How long PgBouncer lends a server connection to one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolMode {
    /// Until the client disconnects.
    Session,
    /// For one transaction.
    Transaction,
    /// For one statement.
    Statement,
}

/// A PgBouncer in its stock configuration, in front of every database of one server.
///
/// Reach a database through it with `database.url_via(bouncer.port())`.
pub struct PgBouncer {
    daemon: Daemon,
    port: u16,
}

impl PgBouncer {
    /// Starts one that opens up to `pool_size` server connections for each database.
    pub fn start(server: &Postgres, mode: PoolMode, pool_size: usize) -> Self {
        Self::in_front_of(server.port(), mode, pool_size)
    }

    /// Like [`start`](Self::start), for a server or a proxy on the loopback port `upstream`.
    pub fn in_front_of(upstream: u16, mode: PoolMode, pool_size: usize) -> Self {
        let daemon = Daemon::new("pgbouncer", "KILL");
        daemon.write("users", &format!("\"{USER}\" \"{PASSWORD}\"\n"));
        let mode = format!("{mode:?}").to_lowercase();
        let command = |port| {
            // Without a unix socket to fall back on, it exits when the port is taken.
            let settings = format!(
                "[databases]\n\
                 * = host=127.0.0.1 port={upstream}\n\
                 [pgbouncer]\n\
                 listen_addr = 127.0.0.1\n\
                 listen_port = {port}\n\
                 unix_socket_dir =\n\
                 auth_type = scram-sha-256\n\
                 auth_file = users\n\
                 admin_users = {USER}\n\
                 pool_mode = {mode}\n\
                 default_pool_size = {pool_size}\n"
            );
            let mut pgbouncer = daemon.command(programs::find(&["pgbouncer"]));
            pgbouncer.arg(daemon.write("pgbouncer.ini", &settings));
            pgbouncer
        };
        let port = daemon.start(None, command, |_| daemon.log().contains("process up"));
        Self { daemon, port }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL of the administration console.
    pub fn admin_url(&self) -> String {
        format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{}/pgbouncer?sslmode=disable", self.port)
    }

    /// Runs a console command such as `SHOW POOLS`, with output as in [`Server::sql`].
    #[track_caller]
    pub fn admin(&self, command: &str) -> String {
        or_panic(programs::run(psql().arg(self.admin_url()), command))
    }

    /// What PgBouncer has logged so far.
    pub fn log(&self) -> String {
        self.daemon.log()
    }
}
