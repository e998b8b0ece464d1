//! TLS settings in mysql_async's terms. It takes no rustls configuration from outside.

use std::io;
use std::sync::{Arc, LazyLock};

use mysql_async::{ClientIdentity, SslOpts};
use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, ring};

use crate::drivers::mysql::config::{Config, Encryption};
use crate::drivers::tls::{Tls, Verify};
use crate::error::{Error, ErrorKind, Result};

/// mysql_async forgives a wrong name when the error's text holds `NotValidForName`, which rustls
/// no longer writes. It does quote the expected name, in that error alone, and only once the chain
/// has proved good.
const ANY_NAME: &str = "NotValidForName.invalid";

/// None when TLS is off. The files are read for each connect, so renewed ones are picked up.
pub(super) async fn options(config: &Arc<Config>) -> Result<Option<SslOpts>> {
    if config.encryption == Encryption::Disabled {
        return Ok(None);
    }
    let config = config.clone();
    tokio::task::spawn_blocking(move || translate(&config.tls).map(Some))
        .await
        .map_err(|error| Error::new(ErrorKind::Connect, format!("cannot set up TLS: {error}")))?
}

pub(super) fn is_from_tls(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>())
}

fn translate(tls: &Tls) -> Result<SslOpts> {
    // mysql_async's own errors do not say which file is at fault.
    tls.client_config()?;
    // mysql_async uses the process's provider, and panics if none is set and two are built in.
    if CryptoProvider::get_default().is_none() {
        #[allow(deprecated)]
        let _ = ring::default_provider().install_default();
    }
    let identity =
        tls.identity.clone().map(|(chain, key)| ClientIdentity::new(chain.into(), key.into()));
    let options = SslOpts::default().with_client_identity(identity);
    if tls.verify == Verify::Nothing {
        return Ok(options.with_danger_accept_invalid_certs(true));
    }
    let roots = match &tls.roots {
        Some(path) => vec![path.clone().into()],
        None => SYSTEM_ROOTS.iter().map(|root| root.as_slice().into()).collect(),
    };
    let options = options.with_disable_built_in_roots(true).with_root_certs(roots);
    Ok(match tls.verify {
        Verify::Authority => options
            .with_danger_skip_domain_validation(true)
            .with_danger_tls_hostname_override(Some(ANY_NAME)),
        _ => options,
    })
}

/// Only those that rustls can read, since mysql_async fails at the first that it cannot.
static SYSTEM_ROOTS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let roots = rustls_native_certs::load_native_certs().certs.into_iter();
    let readable = roots.filter(|root| RootCertStore::empty().add(root.clone()).is_ok());
    readable.map(|root| root.to_vec()).collect()
});
