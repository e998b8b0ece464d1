use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::{finish, millpond, run};

#[test]
fn without_a_url_it_uses_a_temporary_database_and_removes_it() {
    let temp = tempfile::TempDir::with_prefix("odd name?#%20").unwrap();
    let mut command = millpond("load --requests 50 --json", &[]);
    command.env("TMPDIR", temp.path()).env("DATABASE_URL", "not a URL");
    let outcome = finish(&mut command).expect_code(0);
    assert_eq!(outcome.column("pool_size"), [1.0, 2.0, 4.0, 8.0, 16.0, 32.0]);
    assert_eq!(outcome.column("requests"), [50.0; 6]);
    assert_eq!(outcome.column("errors"), [0.0; 6]);
    assert!(outcome.json()["recommended_pool_size"].is_u64());
    assert_eq!(temp.path().read_dir().unwrap().count(), 0);
}

#[test]
fn workers_queue_only_when_they_outnumber_connections() {
    let words = "load --sleep 100ms --concurrency 4 --requests 12 --pool-size 1,4 --json";
    let outcome = run(words, &[]).expect_code(0);
    let waits = outcome.column("wait_count");
    assert!((1.0..=11.0).contains(&waits[0]), "{waits:?}");
    assert_eq!(waits[1], 0.0);
    assert_eq!(outcome.column("wait_seconds")[1], 0.0);
    assert!(outcome.column("mean_waiting_ms")[0] > 0.0);
    // A busy machine can only lengthen a sleep, so these bounds hold under any load.
    assert!(outcome.column("throughput")[0] <= 10.0);
    assert!(outcome.column("p50_ms").iter().all(|&p50| p50 >= 100.0));
    assert!(outcome.column("mean_running_ms").iter().all(|&mean| mean >= 95.0));
}

#[test]
fn a_timed_run_lasts_its_duration() {
    let outcome = run("load --sleep 1ms --duration 200ms --pool-size 8 --json", &[]).expect_code(0);
    assert!(outcome.column("seconds")[0] >= 0.2);
}

#[test]
fn the_table_has_a_row_for_each_size_and_a_recommendation() {
    let outcome = run("load --sleep 1ms --requests 7 --pool-size 3,5", &[]).expect_code(0);
    let rows: Vec<Vec<_>> =
        outcome.stdout.lines().map(|line| line.split_whitespace().take(3).collect()).collect();
    assert_eq!(rows[..3], [["pool", "size", "requests"], ["3", "7", "0"], ["5", "7", "0"]]);
    assert!(outcome.stdout.contains("Recommended pool size: "));
}

#[test]
fn failed_requests_are_counted_and_the_first_error_shown() {
    let words = "load --requests 9 --pool-size 2 --sql";
    let outcome = run(words, &["SELECT * FROM absent"]).expect_code(1);
    assert!(outcome.stdout.contains("no such table: absent"), "{}", outcome.stdout);

    let outcome = run(words, &["SELECT * FROM absent", "--json"]).expect_code(1);
    assert_eq!(outcome.column("errors"), [9.0]);
    assert_eq!(outcome.column("throughput"), [0.0]);
    assert!(outcome.json()["recommended_pool_size"].is_null());
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = millpond("load --sleep 1ms --requests 1 --pool-size 1", &[]);
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    assert_eq!(command.status().unwrap().code(), Some(0));
}

#[test]
fn an_interrupted_run_removes_its_temporary_database() {
    let temp = tempfile::tempdir().unwrap();
    let mut command = millpond("load --duration 2m --concurrency 1 --pool-size 1", &[]);
    command.stdout(Stdio::null());
    let mut child = command.env("TMPDIR", temp.path()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stderr.take().unwrap()).read_line(&mut String::new()).unwrap();
    let files_while_running = temp.path().read_dir().unwrap().count();
    Command::new("sh").args(["-c", &format!("kill -s INT {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(2));
    assert_eq!((files_while_running, temp.path().read_dir().unwrap().count()), (1, 0));
}
