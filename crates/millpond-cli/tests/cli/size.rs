use std::convert::Infallible;
use std::time::Duration;

use millpond::{Db, Manager, Pool};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::run;

fn size(flags: &str, code: i32) -> Value {
    run(&format!("size --json {flags}"), &[]).expect_code(code).json()
}

const PEAK: &str = "--qps 3000 --query-time 2.5ms";

#[test]
fn the_size_is_the_load_over_the_utilisation() {
    let plan = size(&format!("{PEAK} --replicas 16"), 0);
    assert_eq!(
        [&plan["max_size"], &plan["fleet"], &plan["fits"]],
        [&json!(11), &json!(176), &Value::Null]
    );
    assert_eq!(size(&format!("{PEAK} --utilisation 50%"), 0)["max_size"], 15);
    assert_eq!(size("--qps 2800 --query-time 2.5ms", 0)["max_size"], 10);
    assert_eq!(size("--qps 700 --query-time 21ms", 0)["max_size"], 21);
    assert_eq!(size("--qps 0.001 --query-time 1us", 0)["max_size"], 1);
    assert!(
        size("--qps 600000 --query-time 10ms", 0)["sizes"][2]["wait_chance"].as_f64().unwrap()
            < 1e-9
    );
    assert!(run(&format!("size {PEAK}"), &[]).expect_code(0).mentions("max_size 11"));
}

#[test]
fn the_fleet_is_held_against_the_limit() {
    let fleet = |flags: &str, code| {
        let plan = size(&format!("{PEAK} --replicas 16 {flags}"), code);
        (plan["fits"].as_bool(), plan["warnings"].to_string())
    };
    assert_eq!(fleet("--max-connections 220 --cores 32", 0), (Some(true), "[]".into()));
    assert!(fleet("--max-connections 176", 0).1.contains("rolling deploy needs 220"));
    assert_eq!(fleet("--max-connections 176 --surge 0", 0).1, "[]");
    assert_eq!(fleet("--max-connections 200 --reserved 25", 1).0, Some(false));
    assert!(fleet("--cores 4", 0).1.contains("8 to 16"));
}

#[test]
fn the_suggested_parameters_open_a_pool_that_beats_the_timeout() {
    for seconds in [1, 350, 86_400] {
        let plan = size(&format!("{PEAK} --trough-qps 500 --upstream-timeout {seconds}s"), 0);
        let url =
            format!("postgres://app@localhost/shop?{}", plan["url_parameters"].as_str().unwrap());
        let settings = Db::open(url).unwrap().settings();
        assert_eq!((settings.max_size, settings.min_size), (11, 2));
        let times =
            [settings.max_lifetime, settings.idle_timeout, Some(settings.health_check_period)];
        assert!(times.iter().all(|time| time.unwrap() < Duration::from_secs(seconds)));
    }
}

#[test]
fn a_bad_value_names_its_flag() {
    for (flags, flag) in [
        ("--qps 0 --query-time 1ms", "--qps"),
        ("--qps -5 --query-time 1ms", "--qps"),
        ("--qps NaN --query-time 1ms", "--qps"),
        ("--qps 1e30 --query-time 1ms", "--qps"),
        ("--qps 5 --query-time 2.5", "--query-time"),
        ("--qps 5 --query-time -1ms", "--query-time"),
        ("--qps 5 --query-time 1ms --replicas 0", "--replicas"),
        ("--qps 5 --query-time 1ms --utilisation 70", "--utilisation"),
        ("--qps 5 --query-time 1ms --trough-qps 6", "--trough-qps"),
    ] {
        run(&format!("size {flags}"), &[]).expect_refusal(flag);
    }
}

#[test]
fn completions_know_every_command() {
    let script = run("completions bash", &[]).expect_code(0);
    assert!(script.mentions("--query-time") && script.mentions("--pool-size"));
}

struct Nothing;

impl Manager for Nothing {
    type Connection = ();
    type Error = Infallible;

    async fn connect(&self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// A hundred times slower than life, so that the timer's whole milliseconds do not matter.
#[tokio::test(start_paused = true)]
async fn the_prediction_is_what_the_pool_does() {
    const CALLERS: usize = 60_000;
    let predicted = &size("--qps 30 --query-time 250ms", 0)["sizes"][2];
    assert_eq!(predicted["size"], 11);

    let pool = Pool::builder(Nothing).max_size(11).min_size(11).open().unwrap();
    let mut rng = fastrand::Rng::with_seed(7);
    let mut exponential = |mean: f64| Duration::from_secs_f64(-mean * (1.0 - rng.f64()).ln());
    let (mut callers, mut arrival) = (JoinSet::new(), Instant::now());
    for _ in 0..CALLERS {
        arrival += exponential(1.0 / 30.0);
        sleep_until(arrival).await;
        let (pool, hold) = (pool.clone(), exponential(0.25));
        callers.spawn(async move {
            let asked = Instant::now();
            let _lease = pool.acquire().await.unwrap();
            let waited = asked.elapsed();
            sleep(hold).await;
            waited
        });
    }
    let mut waits = callers.join_all().await;
    waits.sort();
    let chance = pool.stats().wait_count as f64 / CALLERS as f64;
    let p99 = waits[CALLERS * 99 / 100].as_secs_f64() * 1e3;
    println!("{chance} waited, P99 {p99} ms, against {predicted}");
    assert!((chance / predicted["wait_chance"].as_f64().unwrap() - 1.0).abs() < 0.15);
    assert!((p99 / predicted["p99_wait_ms"].as_f64().unwrap() - 1.0).abs() < 0.2);
}
