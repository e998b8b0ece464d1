use crate::run;

#[test]
fn a_bad_value_names_its_flag() {
    let counts = ["0", "-1", "1.5", "many", "", "99999999999999999999"];
    let times = ["0", "0s", "-5ms", "50", "soon", "", "9999999years"];
    let cases: [(&str, &[&str]); 12] = [
        ("--concurrency", &counts),
        ("--concurrency", &["100001"]),
        ("--requests", &counts),
        ("--pool-size", &counts),
        ("--pool-size", &["1,0", "1,,2", "4,-1", "10001"]),
        ("--sleep", &times),
        ("--duration", &times),
        ("--deadline", &times),
        ("--hold", &times),
        ("--rate", &["0", "-1", "NaN", "inf", "fast", ""]),
        ("--param", &["5", "9..1", "1..", "a..b", "1.5..2", ""]),
        ("--sql", &["", " "]),
    ];
    for (flag, values) in cases {
        for value in values {
            run("load", &[flag, value]).expect_refusal(&format!("for '{flag} "));
        }
    }
}

#[test]
fn flags_that_contradict_each_other_are_refused() {
    run("load --sleep 1ms --sql", &["SELECT 1"]).expect_refusal("cannot be used with");
    run("load --rate 5 --concurrency 5", &[]).expect_refusal("cannot be used with");
    run("load --file a.sql --sql", &["SELECT 1"]).expect_refusal("cannot be used with");
    run("load --requests 1 --duration 1s", &[]).expect_refusal("cannot be used with");
}

#[test]
fn a_misplaced_or_malformed_url_keeps_its_password() {
    for words in [
        "postgres://app:hunter2@127.0.0.1/shop",
        "load sqlite://a.db postgres://app:hunter2@127.0.0.1/shop",
        "load --requests postgres://app:hunter2@127.0.0.1/shop",
        "load --pool-size=postgres://app:hunter2@127.0.0.1/shop",
        "load --json=postgres://app:hunter2@127.0.0.1/shop",
        "load postgres://app:hunter2@127.0.0.1:port/shop",
        "load oracle://app:hunter2@127.0.0.1/shop",
        "load app:hunter2@127.0.0.1/shop",
    ] {
        let outcome = run(words, &[]).expect_refusal("error");
        assert!(!outcome.mentions("hunter2"), "{}", outcome.stderr);
    }
}
