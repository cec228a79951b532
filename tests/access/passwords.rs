use std::sync::Arc;

use cofferdam::{Redis, Source};
use tempfile::NamedTempFile;

use support::{
    deployment::{Deployment, Host, Kind},
    server::Server,
};

use crate::{assert_refused, assert_works, builder, until, until_from, with_login};

const PASSWORD: &str = "hunter@:/?#%,&+é";
const ENCODED: &str = "hunter%40%3A%2F%3F%23%25%2C%26+%C3%A9";

async fn assert_needs_password(url: &str) {
    assert_works(&with_login(url, &format!(":{ENCODED}"))).await;
    for url in [url, &with_login(url, ":hunter2")] {
        let error = assert_refused(url, &["authentication failed", "password@host"]).await;
        assert!(!error.contains("hunter"), "{error}");
    }
}

fn protect_servers(deployment: &Deployment) {
    for server in deployment.kind.servers() {
        deployment.command::<()>(
            server,
            &["CONFIG", "SET", "masterauth", PASSWORD, "requirepass", PASSWORD],
        );
    }
}

#[tokio::test]
async fn one_server_takes_a_password() {
    assert_needs_password(&Server::start_with(&["--requirepass", PASSWORD]).url()).await;
}

#[tokio::test]
async fn a_cluster_takes_a_password() {
    let deployment = Deployment::start(Kind::Cluster);
    protect_servers(&deployment);
    assert_needs_password(&deployment.url).await;
}

#[tokio::test]
async fn sentinels_have_a_password_of_their_own() {
    let deployment = Deployment::start(Kind::Sentinel);
    protect_servers(&deployment);
    for port in 27101..=27103 {
        deployment
            .ask::<()>(port, &["SENTINEL", "SET", "cache", "auth-pass", PASSWORD])
            .unwrap();
        deployment
            .ask::<()>(port, &["ACL", "SETUSER", "default", ">hunter&watch"])
            .unwrap();
    }
    assert_needs_password(&format!("{}?sentinel_password=hunter%26watch", deployment.url)).await;
    for option in ["", "?sentinel_password=hunter2"] {
        let url = with_login(&deployment.url, &format!(":{ENCODED}")) + option;
        let error = assert_refused(&url, &["the sentinel at", "?sentinel_password="]).await;
        assert!(!error.contains("hunter"), "{error}");
    }
}

#[tokio::test]
async fn twemproxy_takes_a_password() {
    let (server, host) = (Server::start_with(&["--requirepass", PASSWORD]), Host::reserve());
    let (shard, listen) = (server.address(), format!("{}:27201", host.address));
    let file = NamedTempFile::new().unwrap();
    let pool = format!("  listen: {listen}\n  redis: true\n  redis_auth: '{PASSWORD}'\n");
    std::fs::write(&file, format!("cache:\n{pool}  servers:\n    - {shard}:1\n")).unwrap();
    let _proxy = tokio::process::Command::new("nutcracker")
        .env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin")
        .args([
            "-o",
            "/dev/null",
            "-a",
            &host.address.to_string(),
            "-s",
            "27211",
            "-c",
        ])
        .arg(file.path())
        .kill_on_drop(true)
        .spawn()
        .expect("twemproxy is installed");
    until("it listens", async || {
        std::net::TcpStream::connect(&listen).is_ok()
    })
    .await;
    assert_needs_password(&format!("redis+proxy://{listen}")).await;
}

#[tokio::test]
async fn a_user_without_a_password_is_not_taken_for_the_default_user() {
    let server = Server::start();
    let url = with_login(&server.url(), "app");
    assert_refused(&url, &["authentication failed"]).await;
    server.command::<()>(&["ACL", "SETUSER", "app", "on", "nopass", "~*", "+@all"]);
    assert_works(&url).await;
}

#[tokio::test]
async fn a_refused_password_shows_in_health_and_heals_but_is_never_printed() {
    let log = NamedTempFile::new().unwrap();
    let writer = Arc::new(log.reopen().unwrap());
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(writer)
        .init();
    let server = Server::start();
    let redis = Redis::connect_lazy(with_login(&server.url(), "app:hunter2")).unwrap();
    let cache = builder(&redis).build().await.unwrap();
    let logged = || std::fs::read_to_string(&log).unwrap();
    until("health tells", async || {
        cache
            .health()
            .redis_error
            .is_some_and(|e| e.is_misconfiguration())
    })
    .await;
    until("the log tells", async || {
        logged().contains("authentication failed")
    })
    .await;
    let shown = format!(
        "{redis:?} {cache:?} {:?} {:?}",
        cache.health(),
        cache.invalidate(&1).await
    );

    server.command::<()>(&["ACL", "SETUSER", "app", "on", ">hunter2", "~*", "+@all"]);
    until_from(Source::L2, &cache, 1).await;
    let printed = shown + &logged();
    let as_bytes = format!("{:?}", b"hunter");
    assert!(
        !printed.contains("hunter") && !printed.contains(as_bytes.trim_matches(['[', ']'])),
        "{printed}"
    );
}
