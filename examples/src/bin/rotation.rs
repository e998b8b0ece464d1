//! Rotating credentials: each new connection reads the password from a file, such as one that
//! Kubernetes or Vault keeps up to date. For a cloud's login token, fetch it in the same hook.
//!
//! Open connections outlast a change of password, until their `max_lifetime`. If the old password
//! was stolen, `db.reset()` retires them now.

use std::env;
use std::time::Duration;

use millpond::{BoxError, Credentials, Db};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?;
    let file = env::args().nth(1).ok_or("usage: rotation PASSWORD_FILE")?;

    let db = Db::builder(url).before_connect(move || read_password(file.clone())).connect().await?;

    loop {
        let db = db.within(Duration::from_secs(5));
        match db.query_scalar::<String>("SELECT CURRENT_USER", ()).await {
            Ok(user) => println!("served as {user}; logins so far: {}", db.stats().connects),
            // Logins fail while the server and the file disagree. The pool recovers by itself.
            Err(error) => eprintln!("{error:?}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn read_password(file: String) -> Result<Credentials, BoxError> {
    let text = tokio::fs::read_to_string(&file).await;
    let text = text.map_err(|error| format!("cannot read the password from {file}: {error}"))?;
    // Only the line's end goes: a password may end in a space.
    Ok(Credentials::password(text.trim_end_matches(['\r', '\n'])))
}
