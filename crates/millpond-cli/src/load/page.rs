//! The report as one HTML file that needs no network. It is never given the URL.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use html_escape::encode_text;

use super::charts::{self, Shape};
use super::report::{COLUMNS, Report, Run};

const DOCTYPE: &str = "<!doctype html>";

/// Leaves an earlier report as it is, and no empty file if the run fails.
pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(
        !holds_something_else(path),
        "--html {} would overwrite a file that is not HTML; choose another name",
        path.display()
    );
    let probe = match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(_) if path.exists() => File::options().append(true).open(path).map(drop),
        Err(error) => Err(error),
    };
    probe.map_err(|error| unwritable(path, error))
}

/// Such as the SQL or the database, which a slip of tab completion names.
fn holds_something_else(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_report = || {
        let mut start = [0; DOCTYPE.len()];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == DOCTYPE.as_bytes()
    };
    let has_content = fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0);
    has_content && ending != "html" && ending != "htm" && !is_report()
}

pub fn write(path: &Path, report: &Report, summary: &str, sql: Option<&str>) -> Result<()> {
    fs::write(path, render(report, summary, sql)?).map_err(|error| unwritable(path, error))
}

fn unwritable(path: &Path, error: io::Error) -> anyhow::Error {
    anyhow!("cannot write --html {}: {error}", path.display())
}

fn render(report: &Report, summary: &str, sql: Option<&str>) -> Result<String> {
    let style = include_str!("page.css");
    let summary = element("p", summary);
    let sql = sql.map(|sql| element("pre", sql.trim())).unwrap_or_default();
    let found = if report.recommended_pool_size.is_some() { " found" } else { "" };
    let advice = encode_text(&report.advice()).into_owned();
    let throughput = charts::draw(report, Shape::Line(|run| run.throughput))?;
    let p99 = charts::draw(report, Shape::Line(|run| run.p99_ms))?;
    let split = charts::draw(report, Shape::Bars)?;
    let titles: String = COLUMNS.iter().map(|(title, _)| element("th", title)).collect();
    let rows: String = report.runs.iter().map(|run| row(report, run)).collect();
    let notes: String = report.notes().iter().map(|note| element("p", note)).collect();
    Ok(format!(
        r#"{DOCTYPE}
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>millpond load</title>
<style>{style}</style>
<h1>millpond load</h1>
{summary}{sql}
<p class="advice{found}">{advice}</p>
<div class="charts">
<figure><figcaption>Throughput, requests a second</figcaption>{throughput}</figure>
<figure><figcaption>P99 latency, ms</figcaption>{p99}</figure>
<figure><figcaption>Mean time <span class="waiting">waiting</span> and
<span class="running">running</span>, ms</figcaption>{split}</figure>
</div>
<div class="table"><table><tr>{titles}</tr>
{rows}</table></div>
{notes}
</html>
"#
    ))
}

fn row(report: &Report, run: &Run) -> String {
    let is_recommended = report.recommended_pool_size == Some(run.pool_size);
    let class = if is_recommended { r#" class="recommended""# } else { "" };
    let cells: String = COLUMNS.iter().map(|(_, cell)| element("td", &cell(run))).collect();
    format!("<tr{class}>{cells}</tr>\n")
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", encode_text(text))
}
