//! Turns a file or a reply into text, however it was saved.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

pub fn file(path: impl AsRef<Path>, most_mib: u64) -> Result<String> {
    text(File::open(path)?, most_mib)
}

/// Takes UTF-8, or UTF-16 with a byte-order mark as PowerShell writes it. Lines come to end in `\n`.
pub fn text(source: impl Read, most_mib: u64) -> Result<String> {
    let (mut bytes, most) = (Vec::new(), most_mib << 20);
    let length = source.take(most + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= most, "it is too large: the limit is {most_mib} MiB");
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    // UTF-16 without the mark passes for UTF-8, but for its zeros.
    ensure!(!malformed && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    // Files that were joined keep a mark each.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
