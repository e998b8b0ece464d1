//! What PostgreSQL and MySQL have in common, so that a test is written once for both.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::certificates::{CERTIFICATE_USER, Certificates};
use crate::programs::{self, or_panic};
use crate::{mysql, postgres};

pub(crate) const USER: &str = "millpond";
pub(crate) const PASSWORD: &str = "heron-s3cret";

/// A throwaway database server on `127.0.0.1`, with TLS on offer and a unix socket.
pub trait Server: Send + Sync {
    /// The TCP port, which stays the same over a restart.
    fn port(&self) -> u16;

    /// The path of the unix socket.
    fn socket(&self) -> PathBuf;

    /// The files for TLS.
    fn certificates(&self) -> &Certificates;

    /// A user with every privilege, who logs in by password.
    fn user(&self) -> &'static str {
        USER
    }

    /// The password of [`user`](Self::user). It needs no escaping in a URL.
    fn password(&self) -> &'static str {
        PASSWORD
    }

    /// A user with every privilege, who logs in by client certificate.
    fn certificate_user(&self) -> &'static str {
        CERTIFICATE_USER
    }

    /// Creates an empty database, which lasts as long as the server.
    fn database(&self) -> Database {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", NEXT.fetch_add(1, Ordering::Relaxed));
        self.sql(&format!("CREATE DATABASE {name}"));
        self.database_named(&name)
    }

    /// A database that exists already, such as a replica's copy of one.
    fn database_named(&self, name: &str) -> Database;

    /// Like [`Database::sql`], in the server's own database.
    fn sql(&self, sql: &str) -> String;

    /// What the server has logged so far.
    fn log(&self) -> String;

    /// Shuts down in good order, ending open sessions.
    fn stop(&self);

    /// Crashes the server with `SIGKILL`. Committed data survives.
    fn kill(&self);

    /// Stops the server if it runs, then starts it on the same port and waits until it is ready.
    fn restart(&self);
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Postgres,
    MySql,
}

/// One database on a [`Server`].
#[derive(Clone, Debug)]
pub struct Database {
    kind: Kind,
    folder: PathBuf,
    port: u16,
    name: String,
}

impl Database {
    pub(crate) fn new(kind: Kind, folder: &Path, port: u16, name: &str) -> Self {
        Self { kind, folder: folder.to_owned(), port, name: name.to_owned() }
    }

    /// The database's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The server's port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A URL with the password and TLS off. It has a query already, so add parameters with `&`.
    pub fn url(&self) -> String {
        self.url_via(self.port)
    }

    /// Like [`url`](Self::url), through a proxy on `port`.
    pub fn url_via(&self, port: u16) -> String {
        let (scheme, no_tls) = match self.kind {
            Kind::Postgres => ("postgres", "sslmode=disable"),
            Kind::MySql => ("mysql", "ssl-mode=disabled"),
        };
        format!("{scheme}://{USER}:{PASSWORD}@127.0.0.1:{port}/{}?{no_tls}", self.name)
    }

    /// Runs statements as the administrator, on a connection of their own, and panics if one fails.
    ///
    /// Returns a line for each row, with tabs between columns and `NULL` for null.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        or_panic(self.try_sql(sql))
    }

    /// Like [`sql`](Self::sql), but a failure gives the client program's complaint.
    pub fn try_sql(&self, sql: &str) -> Result<String, String> {
        let mut client = match self.kind {
            Kind::Postgres => postgres::admin_client(&self.folder, self.port, &self.name),
            Kind::MySql => mysql::admin_client(&self.folder, &self.name),
        };
        programs::run(&mut client, sql)
    }
}
