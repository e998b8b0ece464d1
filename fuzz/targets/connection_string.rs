//! Any text as a connection string. `Db::open` never connects, and opens no file.

#![no_main]

use millpond::Db;

/// In lower case, as a parser may fold it.
const SECRET: &str = "zq7heron";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&form, text)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(text);
    if text.to_lowercase().contains(SECRET) {
        return;
    }
    let url = in_form(form, &text);
    let shown = match Db::open(&url) {
        Ok(db) => format!("{db:?} {:?} {:?} {:?}", db.stats(), db.settings(), db.sql_settings()),
        Err(error) => format!("{error} {error:?}"),
    };
    assert!(!shown.to_lowercase().contains(SECRET), "{url:?} shows its password: {shown}");
});

/// Puts `text` beside a password, or inside one.
fn in_form(form: u8, text: &str) -> String {
    let scheme = if form < 128 { "postgres" } else { "mysql" };
    let (before, after) = text.split_once('|').unwrap_or((text, ""));
    match form % 10 {
        0 => text.to_owned(),
        1 => format!("{scheme}://{text}"),
        2 => format!("sqlite:{text}"),
        3 => format!("{scheme}://app:{SECRET}@{text}"),
        4 => format!("{scheme}://app:{before}{SECRET}{after}@db/shop"),
        5 => format!("{scheme}://db/shop?{before}&password={SECRET}&{after}"),
        6 => format!("password={SECRET} {text}"),
        7 => {
            let quoted = text.replace('\\', "\\\\").replace('\'', "\\'");
            format!("host=db password='{quoted}{SECRET}'")
        }
        8 => format!("app:{SECRET}@tcp({text}"),
        _ => format!("app:{before}{SECRET}{after}@tcp(db:3306)/shop"),
    }
}
