//! TLS, with the system's authorities or a private one, and a client certificate if one is given.

use std::{io, sync::Arc};

use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::{CryptoProvider, aws_lc_rs},
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    },
};

use crate::{
    BoxError,
    error::{Error, Result},
};

#[derive(Clone)]
pub(super) struct Tls(TlsConnector);

impl Tls {
    /// Each is the path of a PEM file.
    pub fn new(ca: Option<String>, cert: Option<String>, key: Option<String>) -> Result<Self> {
        let config =
            configure(ca, cert, key).map_err(|problem| Error::setting("url", problem.to_string()))?;
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn secure(&self, host: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.0
            .connect(
                ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
                socket,
            )
            .await
    }
}

fn configure(
    ca: Option<String>,
    cert: Option<String>,
    key: Option<String>,
) -> Result<ClientConfig, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(path) => certificates("ca", &path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let provider = CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| aws_lc_rs::default_provider().into());
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(roots);
    match (cert, key) {
        (None, None) => Ok(config.with_no_client_auth()),
        (Some(cert), Some(key)) => {
            let key = PrivateKeyDer::from_pem_slice(&read("key", &key)?)
                .map_err(|error| unreadable("key", error))?;
            let config = config.with_client_auth_cert(certificates("cert", &cert)?, key);
            Ok(config
                .map_err(|error| format!("`cert` and `key` do not make a client certificate: {error}"))?)
        }
        _ => Err("a client certificate needs both `cert` and `key`".into()),
    }
}

fn certificates(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read(option, path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(unreadable(option, "it holds no certificate")),
        read => read.map_err(|error| unreadable(option, error)),
    }
}

/// Without the byte-order mark that some editors add, which would hide the first section.
fn read(option: &str, path: &str) -> Result<Vec<u8>, String> {
    let text = std::fs::read(path).map_err(|error| unreadable(option, error))?;
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
}

fn unreadable(option: &str, cause: impl std::fmt::Display) -> String {
    format!("`{option}` must be the path of a PEM file ({cause})")
}
