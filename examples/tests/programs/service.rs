//! The orders service, its database, and a client.

use std::process::Command;

use http_body_util::BodyExt;
use hyper::Request;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use millpond::{Db, Tx};
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Server, eventually};
use tokio::net::TcpStream;

use crate::program::Program;

pub const UNAVAILABLE: &str = "nothing was done: try again";

/// An empty database.
pub struct Store {
    /// It has a query already.
    pub url: String,
    _folder: Option<TempDir>,
}

impl Store {
    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}/test.db?mode=rwc", folder.path().display());
        Self { url, _folder: Some(folder) }
    }

    pub fn on(server: &dyn Server) -> Self {
        Self { url: server.database().url(), _folder: None }
    }

    pub async fn number(&self, sql: &str) -> i64 {
        Db::open(&self.url).unwrap().query_scalar(sql, ()).await.unwrap()
    }

    /// Blocks every write to an account until the result is dropped.
    pub async fn lock_accounts(&self) -> Tx {
        let mut tx = Db::open(&self.url).unwrap().begin().await.unwrap();
        tx.execute("UPDATE accounts SET cents = cents", ()).await.unwrap();
        tx
    }
}

pub fn orders() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_orders"));
    command.env_remove("DATABASE_URL").env_remove("DEMO_LEAK").env("LISTEN_ADDRESS", "127.0.0.1:0");
    command
}

/// Starts the service, with 1000 cents in each of the accounts 1, 2 and 3.
pub async fn launch(command: &mut Command) -> (Program, Client) {
    let mut program = Program::start(command);
    let address = program.says("listening on ").await.lines().next().unwrap().to_owned();
    let client = Client { address };
    for id in 1..=3 {
        let account = json!({ "id": id, "cents": 1000 });
        assert_eq!(client.insist("POST", "/accounts", &account).await.status, 201);
    }
    (program, client)
}

pub async fn serve(url: &str) -> (Program, Client) {
    launch(orders().env("DATABASE_URL", url)).await
}

pub fn transfer(id: i64, from: i64, to: i64, cents: i64) -> Value {
    json!({ "id": id, "from": from, "to": to, "cents": cents })
}

pub struct Client {
    pub address: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub says_when_to_retry: bool,
    pub body: String,
}

impl Client {
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Reply {
        let socket = TcpStream::connect(&self.address).await.unwrap();
        let (mut sender, driver) = http1::handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(driver);
        let request = Request::builder().method(method).uri(path).header("host", &self.address);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = request.header("content-type", "application/json").body(body).unwrap();
        let (head, body) = sender.send_request(request).await.unwrap().into_parts();
        Reply {
            status: head.status.as_u16(),
            says_when_to_retry: head.headers.contains_key("retry-after"),
            body: String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
        }
    }

    /// Sends it again after each 503, since a busy machine can miss any deadline.
    pub async fn insist(&self, method: &str, path: &str, body: &Value) -> Reply {
        let mut last = None;
        let answered = async || last.insert(self.send(method, path, body).await).status != 503;
        eventually("the service has room", answered).await;
        last.unwrap()
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.insist("GET", path, &Value::Null).await
    }

    pub async fn balances(&self) -> [i64; 3] {
        let mut balances = [0; 3];
        for (id, balance) in (1..).zip(&mut balances) {
            let body = self.get(&format!("/accounts/{id}")).await.body;
            *balance = serde_json::from_str::<Value>(&body).unwrap()["cents"].as_i64().unwrap();
        }
        balances
    }

    /// The sum of the series whose names and labels start so.
    pub async fn metric(&self, start: &str) -> f64 {
        let page = self.get("/metrics").await.body;
        let series = page.lines().filter(|line| line.starts_with(start));
        series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }
}
