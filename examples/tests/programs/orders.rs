use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use testkit::{FaultProxy, MySql, Postgres, Server, eventually};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::service::{Store, UNAVAILABLE, launch, orders, serve, transfer};

on_every_database!(
    routes_do_their_work_and_refuse_bad_input,
    money_adds_up_under_crossing_transfers,
    a_missed_deadline_writes_nothing,
    overload_gets_503,
    a_request_in_flight_finishes_during_shutdown,
);

fn order(id: i64, account: i64, item: &str, cents: i64) -> Value {
    json!({ "id": id, "account": account, "item": item, "cents": cents })
}

async fn routes_do_their_work_and_refuse_bad_input(store: Store) {
    let (_service, client) = serve(&store.url).await;
    let requests = [
        ("/orders", order(1, 1, "oar-2", 300), 201, ""),
        ("/transfers", transfer(1, 1, 2, 700), 201, ""),
        // A repeat is known for one, though the money to pay for it has gone.
        ("/orders", order(1, 1, "oar-2", 300), 409, "already"),
        ("/transfers", transfer(1, 1, 2, 700), 409, "already"),
        ("/accounts", json!({ "id": 1, "cents": 5 }), 409, "already"),
        ("/accounts", json!({ "id": 4, "cents": -1 }), 422, "cents must"),
        ("/accounts", json!({ "id": "four" }), 422, "invalid type"),
        ("/orders", order(2, 1, "oar", 1), 422, "not enough money"),
        ("/orders", order(2, 9, "oar", 1), 422, "no such account"),
        ("/orders", order(2, 2, "oar", -5), 422, "cents must"),
        ("/orders", order(2, 2, "o\0r", 5), 422, "item must"),
        ("/orders", order(2, 2, &"r".repeat(41), 5), 422, "item must"),
        // Each of these two fails after its first update.
        ("/transfers", transfer(2, 3, 2, 1001), 422, "not enough money"),
        ("/transfers", transfer(2, 3, 9, 1), 422, "no such account"),
        ("/transfers", transfer(2, 3, 3, 1), 422, "must differ"),
        ("/transfers", transfer(2, 3, 2, i64::MIN), 422, "cents must"),
        ("/transfers", transfer(2, 3, 2, i64::MAX), 422, "cents must"),
    ];
    for (path, body, status, words) in requests {
        let reply = client.insist("POST", path, &body).await;
        assert!(reply.status == status && reply.body.contains(words), "{body}: {reply:?}");
    }
    assert_eq!(client.balances().await, [0, 1700, 1000]);
    let stored: Value = serde_json::from_str(&client.get("/orders/1").await.body).unwrap();
    assert_eq!(stored, order(1, 1, "oar-2", 300));
    for (path, status) in [("/orders/2", 404), ("/accounts/4", 404), ("/accounts/x", 400)] {
        assert_eq!(client.get(path).await.status, status, "{path}");
    }
    assert_eq!(client.send("POST", "/demo/leak", &Value::Null).await.status, 404);

    assert_eq!(client.metric(r#"millpond_max_connections{pool="orders"}"#).await, 10.0);
    let before = client.metric("millpond_statements_total").await;
    client.get("/orders/1").await;
    assert!(client.metric("millpond_statements_total").await > before);
}

async fn money_adds_up_under_crossing_transfers(store: Store) {
    let (_service, client) = serve(&store.url).await;
    let pairs = [(1, 2), (2, 1), (2, 3), (3, 2), (3, 1), (1, 3)];
    let transfers = (0..180).zip(pairs.into_iter().cycle()).map(async |(id, (from, to))| {
        let cents = 1 + id * 371 % 900;
        let reply = client.insist("POST", "/transfers", &transfer(id, from, to, cents)).await;
        (from as usize, to as usize, cents, reply)
    });
    let outcomes: Vec<_> = stream::iter(transfers).buffer_unordered(16).collect().await;

    let (mut expected, mut done) = ([1000; 3], 0);
    for (from, to, cents, reply) in outcomes {
        if reply.status == 201 {
            expected[from - 1] -= cents;
            expected[to - 1] += cents;
            done += 1;
        } else {
            assert_eq!((reply.status, reply.body.as_str()), (422, "not enough money"));
        }
    }
    assert!((1..180).contains(&done), "{done}");
    assert!(expected.iter().all(|&cents| cents >= 0), "{expected:?}");
    assert_eq!(client.balances().await, expected);
    assert_eq!(store.number("SELECT count(*) FROM transfers").await, done);

    // The service would retry a deadlock unseen, so ask the server.
    if store.url.starts_with("postgres") {
        assert!(!Postgres::shared().log().contains("deadlock detected"));
    } else if store.url.starts_with("mysql") {
        let sql =
            "SELECT count FROM information_schema.innodb_metrics WHERE name = 'lock_deadlocks'";
        assert_eq!(MySql::shared().sql(sql), "0");
    }
}

async fn a_missed_deadline_writes_nothing(store: Store) {
    let (mut service, client) = serve(&store.url).await;
    let (lock, order) = (store.lock_accounts().await, order(1, 1, "oar", 5));
    let reply = client.send("POST", "/orders", &order).await;
    assert_eq!((reply.status, reply.body.as_str()), (503, UNAVAILABLE));
    service.says("kind=DeadlineExceeded").await;
    drop(lock);
    assert_eq!(client.insist("POST", "/orders", &order).await.status, 201);
    assert_eq!(client.balances().await, [995, 1000, 1000]);
}

async fn overload_gets_503(store: Store) {
    let (mut service, client) = serve(&store.url).await;
    let lock = store.lock_accounts().await;
    let send = async |id| client.send("POST", "/transfers", &transfer(id, 1, 2, 1)).await;
    let (replies, ()) = tokio::join!(join_all((0..80).map(send)), async {
        service.says("is overloaded, at its max_waiters of 50").await;
        drop(lock);
    });

    let (done, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 201);
    for reply in &refused {
        assert_eq!((reply.status, reply.body.as_str()), (503, UNAVAILABLE));
        assert!(reply.says_when_to_retry);
    }
    let counted = client.metric("millpond_refused_total").await as usize;
    assert!((1..=refused.len()).contains(&counted), "{counted} of {}", refused.len());
    assert_eq!(client.insist("POST", "/transfers", &transfer(80, 1, 2, 1)).await.status, 201);
    let moved = done.len() as i64 + 1;
    assert_eq!(client.balances().await, [1000 - moved, 1000 + moved, 1000]);
}

async fn a_request_in_flight_finishes_during_shutdown(store: Store) {
    let (mut service, client) = serve(&store.url).await;
    let (lock, transfer) = (store.lock_accounts().await, transfer(1, 1, 2, 5));
    let (reply, ()) = tokio::join!(client.send("POST", "/transfers", &transfer), async {
        let held = async || client.metric("millpond_long_holds").await == 1.0;
        eventually("the transfer waits for the lock", held).await;
        service.signal("TERM");
        let refuses = async || TcpStream::connect(&client.address).await.is_err();
        eventually("the service stops listening", refuses).await;
        drop(lock);
    });
    assert_eq!(reply.status, 201);
    assert!(service.ends().await.success());
    assert_eq!(store.number("SELECT cents FROM accounts WHERE id = 2").await, 1005);
}

#[tokio::test]
async fn it_defaults_to_sqlite_and_a_stalled_client_cannot_hold_up_ctrl_c() {
    let folder = tempfile::tempdir().unwrap();
    let (mut service, client) = launch(orders().current_dir(&folder)).await;
    assert!(folder.path().join("orders.db").exists());

    let mut stalled = TcpStream::connect(&client.address).await.unwrap();
    let head = "POST /orders HTTP/1.1\r\nhost: test\r\ncontent-type: application/json\r\n\
                content-length: 9\r\nexpect: 100-continue\r\n\r\n";
    stalled.write_all(head.as_bytes()).await.unwrap();
    stalled.peek(&mut [0]).await.unwrap();
    service.signal("INT");
    assert!(service.ends().await.success());
    service.says("cut off slow clients").await;
}

#[tokio::test]
async fn an_unanswered_commit_gets_504_and_is_safe_to_repeat() {
    for server in [Postgres::shared() as &dyn Server, MySql::shared()] {
        let proxy = FaultProxy::start(server.port());
        let (mut service, client) = serve(&server.database().url_via(proxy.port())).await;
        let transfer = transfer(1, 1, 2, 5);
        proxy.cut_after_forwarding("COMMIT");
        let reply = client.insist("POST", "/transfers", &transfer).await;
        assert!(reply.status == 504 && reply.body.contains("same id"), "{reply:?}");
        service.says("kind=OutcomeUnknown").await;
        assert_eq!(client.insist("POST", "/transfers", &transfer).await.status, 409);
        assert_eq!(client.balances().await, [995, 1005, 1000]);
        assert!(!service.output().contains(server.password()));
    }
}
