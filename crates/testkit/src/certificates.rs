use std::path::PathBuf;
use std::sync::LazyLock;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::daemon::Daemon;

pub(crate) const CERTIFICATE_USER: &str = "certified";

/// A server's PEM files. All servers of one test process share an authority.
#[derive(Clone, Debug)]
pub struct Certificates {
    /// The authority that signed the server's and the client's certificate.
    pub ca: PathBuf,
    /// An authority that signed neither.
    pub unrelated_ca: PathBuf,
    /// Valid for `localhost` only, so not for `127.0.0.1`.
    pub server_cert: PathBuf,
    /// The key of `server_cert`.
    pub server_key: PathBuf,
    /// Logs in as [`Server::certificate_user`](crate::Server::certificate_user).
    pub client_cert: PathBuf,
    /// The key of `client_cert`, in PKCS #8.
    pub client_key: PathBuf,
}

impl Certificates {
    pub(crate) fn write(daemon: &Daemon) -> Self {
        static CA: LazyLock<Authority> = LazyLock::new(|| authority("millpond test authority"));
        let (server_cert, server_key) = issue(&CA, "localhost");
        let (client_cert, client_key) = issue(&CA, CERTIFICATE_USER);
        Self {
            ca: daemon.write("ca.crt", &CA.pem()),
            unrelated_ca: daemon.write("unrelated-ca.crt", &authority("unrelated").pem()),
            server_cert: daemon.write("server.crt", &server_cert),
            server_key: daemon.write("server.key", &server_key),
            client_cert: daemon.write("client.crt", &client_cert),
            client_key: daemon.write("client.key", &client_key),
        }
    }
}

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().expect("generate a key");
    CertifiedIssuer::self_signed(params, key).expect("sign the authority")
}

/// Returns a certificate and its key.
fn issue(authority: &Authority, name: &str) -> (String, String) {
    let mut params = CertificateParams::new([name.to_owned()]).expect("a valid name");
    params.distinguished_name.push(DnType::CommonName, name);
    let key = KeyPair::generate().expect("generate a key");
    let certificate = params.signed_by(&key, authority).expect("sign the certificate");
    (certificate.pem(), key.serialize_pem())
}
