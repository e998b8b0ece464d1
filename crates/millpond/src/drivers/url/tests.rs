use super::*;

#[test]
fn the_form_picks_the_database() {
    let postgres = [
        "postgres://h/d",
        " POSTGRESQL://h/d\r\n",
        "jdbc:postgresql://h/d",
        "postgresql+asyncpg://h/d",
        "postgres://u:p@tcp(@h/d",
        "host=h dbname=d",
        "password = 'a@/b' host=::1",
    ];
    let mysql = [
        "mysql://h/d",
        "mariadb+pymysql://h/d",
        "user:pass@tcp(host:3306)/db?parseTime=true&charset=utf8mb4",
        "file:p=q@unix(/run/m.sock)/db",
        "root@/db",
    ];
    let sqlite = ["sqlite:app.db", "sqlite:///a@/b", "file:app.db?mode=ro", "sqlite::memory:"];
    for (urls, dialect) in
        [(&postgres[..], Dialect::Postgres), (&mysql, Dialect::MySql), (&sqlite, Dialect::Sqlite)]
    {
        for url in urls {
            assert_eq!(dialect_of(url).unwrap(), dialect, "{url}");
        }
    }
}

#[test]
fn an_unknown_form_lists_the_known_and_quotes_nothing() {
    for url in ["redis://u:s3cret@h", "s3cret", "u:s3cret@h/d", "URL=postgres://u:s3cret@h/d"] {
        let message = dialect_of(url).unwrap_err().to_string();
        assert!(message.contains("sqlite:app.db") && !message.contains("s3cret"), "{message}");
    }
    assert!(dialect_of(" \n").unwrap_err().to_string().contains("empty"));
    let long = format!("postgres://{}", "a".repeat(MAX_LENGTH));
    assert!(dialect_of(&long).unwrap_err().to_string().contains("longer"));
}

#[cfg(any(feature = "mysql", feature = "postgres"))]
mod splitting {
    use super::*;

    #[test]
    fn a_raw_password_stays_the_password() {
        for password in [
            "p@ss",
            "p#ss",
            "p/ss",
            "p?ss",
            "p:ss",
            "@",
            "100%",
            "p@s#s/w?x",
            "1/2",
            "p@ss/x",
            "a=b",
        ] {
            let parts = split(&format!("postgres://u:{password}@h:6/d?a=b")).unwrap();
            assert_eq!(parts.password.as_deref(), Some(password));
            assert_eq!(parts.hosts, [Authority { host: "h".into(), port: Some(6) }]);
        }
    }

    #[test]
    fn a_loose_url_means_what_its_clean_form_does() {
        for (loose, clean) in [
            ("h/d?user=a@b", "h/d?user=a%40b"),
            ("h:6/d?user=a@b", "h:6/d?user=a%40b"),
            ("u:p@h/d?application_name=a@b:7/c", "u:p@h/d?application_name=a%40b:7/c"),
            ("u:p@h?password=a#b?c=d", "u:p@h?password=a%23b%3Fc%3Dd"),
            ("u@server:p@h/d", "u%40server:p@h/d"),
            ("h/d?a=1?b=2&?c=3&", "h/d?a=1&b=2&c=3"),
            ("h/d??a=1", "h/d?a=1"),
        ] {
            let [loose_parts, clean_parts] =
                [loose, clean].map(|rest| split(&format!("postgres://{rest}")).unwrap());
            assert!(loose_parts == clean_parts, "{loose}");
        }
    }

    #[test]
    fn hosts_come_in_every_kind() {
        let parts = split("postgres://a,[::1]:6,%2Frun%2Fpg,[fe80::1%25eth0]").unwrap();
        let hosts: Vec<_> = parts.hosts.iter().map(|at| (at.host.as_str(), at.port)).collect();
        let wanted = [("a", None), ("::1", Some(6)), ("/run/pg", None), ("fe80::1%eth0", None)];
        assert_eq!(hosts, wanted);
    }

    #[test]
    fn a_doubtful_url_is_an_error_that_quotes_nothing() {
        for (rest, cause) in [
            ("u:p@s3cret/x@h", "ambiguous"),
            ("u:123/s3cret@h", "ambiguous"),
            ("u:p@s3cret?a=b@h/d", "ambiguous"),
            ("u:p@s3cret?user=b@h/d", "ambiguous"),
            ("u:s3cret@h:bad/d?user=a@b", "ambiguous"),
            ("u:s3cret@h/d?a@b", "ambiguous"),
            ("u:s3cret", "port"),
            ("u:s3cret@h:99999/d", "port"),
            ("u:s3cret@::1/d", "brackets"),
            ("u:s3cret%ff@h", "%25"),
            ("h/d?password=a&s3cret", "key=value"),
        ] {
            let message = split(&format!("postgres://{rest}")).err().unwrap().to_string();
            assert!(message.contains(cause) && !message.contains("s3cret"), "{rest}: {message}");
        }
    }

    #[test]
    fn no_password_leads_to_another_host() {
        let pieces = ["@", "/", "?", "#", ":", "=", "&", ",", "x", "1"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let password: String =
                (0..random.usize(1..8)).filter_map(|_| random.choice(pieces)).collect();
            let rest = random.choice(["", "/d", ":6/d?sslmode=require"]).unwrap();
            if let Ok(parts) = split(&format!("postgres://u:{password}@h{rest}")) {
                assert_eq!(parts.hosts[0].host, "h", "{password}");
                assert_eq!(parts.password, Some(password));
            }
        }
    }
}
