//! Splits `scheme://user:password@host:port,host:port/database?key=value`.
//!
//! Passwords arrive with raw `@`, `/`, `?` and `#` in them, and parameters with raw `@`, so any
//! `@` might end the login. Each is tried from the left, and the first that leaves a well-formed
//! rest is taken, unless the string could as well mean another host. That is an error.

use std::net::Ipv6Addr;

use super::{decode, is_key, scheme_of, tidy};
use crate::error::{Error, Result};

/// The decoded parts of a URL. It has no `Debug`, because it holds secrets.
#[derive(Default, PartialEq)]
pub(crate) struct Parts {
    pub user: Option<String>,
    pub password: Option<String>,
    pub hosts: Vec<Authority>,
    pub database: Option<String>,
    pub parameters: Vec<(String, String)>,
}

/// One `host:port`. The host is a name, an address without brackets, a path, or empty.
#[derive(Debug, PartialEq)]
pub(crate) struct Authority {
    pub host: String,
    pub port: Option<u16>,
}

/// Splits a URL of any scheme.
pub(crate) fn split(url: &str) -> Result<Parts> {
    let rest = scheme_of(tidy(url)?)
        .and_then(|(_, rest)| rest.strip_prefix("//"))
        .ok_or_else(|| Error::config("the URL does not start with scheme://"))?;

    let logins = rest.match_indices('@').map(|(at, _)| (&rest[..at], &rest[at + 1..]));
    let mut failure = ambiguous();
    for (login, location) in std::iter::once(("", rest)).chain(logins) {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if user.contains(['/', '?']) {
            break;
        }
        let (path, query) = location.split_once('?').unwrap_or((location, ""));
        let (hosts, database) = path.split_once('/').unwrap_or((path, ""));
        let hosts = match authorities(hosts) {
            Ok(_) if database.contains('/') => {
                failure = Error::config("the URL's database name holds a /; write it as %2F");
                continue;
            }
            Ok(hosts) => hosts,
            Err(error) => {
                failure = error;
                continue;
            }
        };
        let parameters = match pairs(query) {
            Ok(parameters) => parameters,
            Err(_) if !database.is_empty() && location.contains('@') => return Err(ambiguous()),
            Err(error) => {
                failure = error;
                continue;
            }
        };

        let may_be_password = login.contains(':') || path.contains(':');
        let may_end_login = |&(key, value): &(&str, &str)| {
            value.rsplit_once('@').is_some_and(|(_, after)| {
                !is_familiar(key) || (database.is_empty() && after.contains('/'))
            })
        };
        if database.contains('@')
            || holds_query(password)
            || (may_be_password && parameters.iter().any(may_end_login))
        {
            return Err(ambiguous());
        }

        let part = |text: &str, what| (!text.is_empty()).then(|| decode(text, what)).transpose();
        return Ok(Parts {
            user: part(user, "user name")?,
            password: part(password, "password")?,
            hosts,
            database: part(database, "database name")?,
            parameters: parameters
                .into_iter()
                .map(|(key, value)| Ok((key.to_owned(), decode(value, "query")?)))
                .collect::<Result<_>>()?,
        });
    }
    Err(failure)
}

fn ambiguous() -> Error {
    Error::config(
        "the URL is ambiguous: more than one place could end the password and start the host; \
         in the password, database name and parameters write @ as %40, / as %2F and ? as %3F",
    )
}

/// Whether `key` is far likelier to be a parameter's name than a piece of a password.
fn is_familiar(key: &str) -> bool {
    const WORDS: &str = "user username password passfile role host hostaddr port socket dbname \
        database schema currentschema options applicationname charset timezone parsetime tls";
    let key = key.to_ascii_lowercase();
    let compound = key.len() >= 8 && key.contains(['_', '.', '-']);
    is_key(&key) && (compound || key.starts_with("ssl") || WORDS.split(' ').any(|word| word == key))
}

/// Whether a supposed password looks like the rest of a URL whose real host is malformed.
fn holds_query(password: &str) -> bool {
    password.split_once('?').is_some_and(|(before, query)| {
        let mut keys = query.split(['&', '?']).filter_map(|pair| Some(pair.split_once('=')?.0));
        keys.any(|key| is_familiar(key) || (is_key(key) && before.contains(['@', '/'])))
    })
}

fn authorities(list: &str) -> Result<Vec<Authority>> {
    if list.is_empty() { Ok(Vec::new()) } else { list.split(',').map(authority).collect() }
}

fn authority(text: &str) -> Result<Authority> {
    let bad_host = || {
        Error::config(
            "the URL's host is not a name, an IPv4 address, an IPv6 address in brackets or a \
             percent-encoded socket path",
        )
    };
    let (host, port) = if let Some(bracketed) = text.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']').ok_or_else(bad_host)?;
        let address = host.split_once('%').map_or(host, |(address, _zone)| address);
        address.parse::<Ipv6Addr>().map_err(|_| bad_host())?;
        let port = if rest.is_empty() { Some("") } else { rest.strip_prefix(':') };
        (host.replacen("%25", "%", 1), port.ok_or_else(bad_host)?)
    } else {
        let (raw, port) = text.split_once(':').unwrap_or((text, ""));
        let host = decode(raw, "host")?;
        let is_name = host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
        let is_path = host.starts_with('/') && !raw.contains('@');
        if !(is_name || is_path) || port.contains(':') {
            return Err(bad_host());
        }
        (host, port)
    };
    match port.parse() {
        _ if port.is_empty() => Ok(Authority { host, port: None }),
        Ok(port @ 1..) => Ok(Authority { host, port: Some(port) }),
        _ => Err(Error::config("the URL's port is not a number from 1 to 65535")),
    }
}

/// The query's keys and undecoded values.
fn pairs(query: &str) -> Result<Vec<(&str, &str)>> {
    let mut pairs = Vec::new();
    for mut rest in query.split('&').map(|piece| piece.trim_start_matches('?')) {
        while !rest.is_empty() {
            let (key, value) = rest
                .split_once('=')
                .filter(|(key, _)| is_key(key))
                .ok_or_else(|| Error::config("a parameter in the URL is not key=value"))?;
            // A second `?` comes from appending parameters to a URL that had some.
            let secret = key.to_ascii_lowercase().contains("password");
            let starts_pair = if secret { is_familiar } else { is_key };
            let end = value.match_indices('?').map(|(at, _)| at).find(|at| {
                value[at + 1..].split_once('=').is_some_and(|(next, _)| starts_pair(next))
            });
            pairs.push((key, &value[..end.unwrap_or(value.len())]));
            rest = end.map_or("", |end| &value[end + 1..]);
        }
    }
    Ok(pairs)
}
