use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use support::server::Server;

use crate::{assert_refused, assert_works};

/// A private authority's `ca`, and the `server` and `client` certificates that it signed.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        files.write("ca", &authority.pem());
        for name in ["server", "client"] {
            let (key, subject) = (
                KeyPair::generate().unwrap(),
                CertificateParams::new(["localhost".into()]),
            );
            files.write(name, &subject.unwrap().signed_by(&key, &authority).unwrap().pem());
            files.write(&format!("{name}-key"), &key.serialize_pem());
        }
        files
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    fn serve(&self, wants_certificate: &str) -> Server {
        let [ca, cert, key] = ["ca", "server", "server-key"].map(|name| self.path(name));
        let ports = [
            "--port",
            "0",
            "--tls-port",
            "{port}",
            "--tls-auth-clients",
            wants_certificate,
        ];
        let files = [
            "--tls-ca-cert-file",
            &ca,
            "--tls-cert-file",
            &cert,
            "--tls-key-file",
            &key,
        ];
        Server::start_with(&[ports, files].concat())
    }

    /// With as many of the options `ca`, `cert` and `key` as there are `names`.
    fn url(&self, server: &Server, names: &[&str]) -> String {
        let options = ["?ca=", "&cert=", "&key="].iter().zip(names);
        let options: String = options
            .map(|(option, name)| format!("{option}{}", self.path(name)))
            .collect();
        format!("rediss://localhost:{}{options}", server.address().port())
    }
}

const CLIENT: [&str; 3] = ["ca", "client", "client-key"];

#[tokio::test]
async fn only_the_given_authority_and_the_certified_name_are_trusted() {
    let files = Files::new();
    let server = files.serve("no");
    let url = files.url(&server, &["ca"]);
    assert_works(&url).await;
    assert_refused(&files.url(&server, &[]), &["UnknownIssuer", "?ca=FILE"]).await;
    assert_refused(&Files::new().url(&server, &["ca"]), &["invalid peer certificate"]).await;
    assert_refused(&url.replace("localhost", "127.0.0.1"), &["not valid for name"]).await;
}

#[tokio::test]
async fn a_client_certificate_is_shown_or_asked_for() {
    let files = Files::new();
    let server = files.serve("yes");
    assert_works(&files.url(&server, &CLIENT)).await;
    assert_refused(&files.url(&server, &["ca"]), &["cert=FILE&key=FILE"]).await;
}

#[tokio::test]
async fn tls_on_one_side_only_names_the_scheme_to_write() {
    let files = Files::new();
    let (secure, plain) = (files.serve("no"), Server::start());
    assert_refused(&secure.url(), &["begin the URL with `rediss`"]).await;
    assert_refused(&files.url(&plain, &["ca"]), &["has no TLS", "write `redis`"]).await;
}

#[tokio::test]
async fn the_way_a_pem_file_was_saved_changes_nothing() {
    let files = Files::new();
    let server = files.serve("yes");
    for name in CLIENT {
        let text = std::fs::read_to_string(files.path(name)).unwrap();
        files.write(name, &format!("\u{feff}{}", text.trim().replace('\n', "\r\n")));
    }
    assert_works(&files.url(&server, &CLIENT)).await;
}

#[tokio::test]
async fn an_unusable_pem_file_is_named_by_its_option() {
    let (files, server) = (Files::new(), Server::start());
    files.write("empty", "");
    files.write("cut", "-----BEGIN CERTIFICATE-----\nAAAA\n");
    for (names, phrase) in [
        (&["missing"][..], "`ca` must be"),
        (&["empty"], "`ca` must be"),
        (&["cut"], "`ca` must be"),
        (&["ca", "client"], "needs both"),
        (&["ca", "client-key", "client-key"], "`cert` must be"),
        (&["ca", "client", "client"], "`key` must be"),
        (
            &["ca", "client", "server-key"],
            "do not make a client certificate",
        ),
    ] {
        assert_refused(&files.url(&server, names), &[phrase]).await;
    }
}
