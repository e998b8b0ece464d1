//! Splits Go's `user:password@tcp(host:port)/database?key=value`. Its login is never escaped.

use crate::drivers::url::{self, Authority, GO_NETWORKS, Parts};
use crate::error::{Error, Result};

pub(super) fn split(dsn: &str) -> Result<Parts> {
    let (login, location) = part_login(dsn)?;
    let (hosts, path) = match location.split_once('(').filter(|_| !location.starts_with('/')) {
        None => (Vec::new(), location),
        Some((network, rest)) => {
            let (address, path) = rest.split_once(')').ok_or_else(malformed)?;
            (hosts(network, address)?, path)
        }
    };
    if !path.is_empty() && !path.starts_with(['/', '?']) {
        return Err(malformed());
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let rest = url::split(&format!("mysql://{path}"))?;
    Ok(Parts { user: given(user), password: given(password), hosts, ..rest })
}

/// The login, and the rest from the network or the `/` on.
fn part_login(dsn: &str) -> Result<(&str, &str)> {
    let has_network = |text: &str| GO_NETWORKS.iter().any(|network| text.starts_with(network));
    let cuts = dsn.match_indices('@').map(|(at, _)| (&dsn[..at], &dsn[at + 1..]));
    let mut readings: Vec<_> = std::iter::once(("", dsn))
        .chain(cuts)
        .filter(|(_, location)| has_network(location) || location.starts_with('/'))
        .collect();
    let (login, location) = readings.pop().ok_or_else(malformed)?;
    // A password may hold `@/`, unless parameters seem to follow it.
    let is_rival =
        |other: &str| has_network(other) || other[..other.len() - location.len()].contains('?');
    if readings.iter().any(|(_, other)| is_rival(other)) {
        return Err(Error::config(
            "the connection string is ambiguous: more than one place could end the password and \
             start the address; use the mysql:// form, and write @ as %40",
        ));
    }
    Ok((login, location))
}

fn hosts(network: &str, address: &str) -> Result<Vec<Authority>> {
    match network {
        "unix" if address.starts_with('/') => {
            Ok(vec![Authority { host: address.to_owned(), port: None }])
        }
        "unix" => Err(Error::config("unix(...) needs the socket's absolute path")),
        _ if address.contains(['@', '/', '?']) => Err(malformed()),
        _ => Ok(url::split(&format!("mysql://{address}"))?.hosts),
    }
}

fn malformed() -> Error {
    Error::config(
        "the connection string is not mysql://user:password@host/db, \
         user:password@tcp(host:port)/db or user:password@unix(/path)/db",
    )
}
