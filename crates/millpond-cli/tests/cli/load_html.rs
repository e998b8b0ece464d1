use testkit::{Postgres, Server};

use crate::run;

#[test]
fn the_page_stands_alone_and_keeps_text_as_text() {
    let server = Postgres::shared();
    let url = server.database().url();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.html");
    // The second fails, and the server quotes it in the error.
    for (sql, code) in [("SELECT '</pre><script>&'", 0), ("SELECT '</pre><script>&'::int", 1)] {
        let whole = [path.to_str().unwrap(), "--sql", sql, &url];
        run("load --requests 5 --pool-size 1,2 --html", &whole).expect_code(code);
        let page = std::fs::read_to_string(&path).unwrap();
        assert_eq!(page.matches("<svg").count(), 3);
        assert_eq!(page.contains(r#"<tr class="recommended">"#), code == 0);
        assert!(page.contains("&lt;/pre&gt;&lt;script&gt;&amp;"));
        for absent in ["<script", "src=", "href=", "url(", server.password()] {
            assert!(!page.contains(absent), "{absent}");
        }
    }
}

#[test]
fn an_unwritable_path_fails_before_the_run() {
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().join("absent/report.html"), folder.path().to_owned()] {
        run("load --html", &[path.to_str().unwrap()]).expect_refusal("cannot write --html");
    }
}

#[test]
fn a_run_that_cannot_start_leaves_the_path_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.html");
    let fail = || run("load --sql ; --html", &[path.to_str().unwrap()]).expect_code(2);
    fail();
    assert!(!path.exists());
    std::fs::write(&path, "earlier").unwrap();
    fail();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "earlier");
}

#[test]
fn it_overwrites_a_report_but_no_other_file() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["checkout.sql", "report"].map(|name| folder.path().join(name));
    let [sql, report] = paths.each_ref().map(|path| path.to_str().unwrap());
    std::fs::write(sql, "SELECT count(*) FROM orders").unwrap();
    let load = |html| run("load --requests 1 --pool-size 1", &["--file", sql, "--html", html]);
    load(sql).expect_refusal("not HTML");
    assert_eq!(std::fs::read_to_string(sql).unwrap(), "SELECT count(*) FROM orders");
    load(report).expect_code(0);
    load(report).expect_code(0);
}
