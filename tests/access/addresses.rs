use support::{
    deployment::{Deployment, Kind},
    server::Server,
};

use crate::{assert_refused, assert_works};

#[tokio::test]
async fn a_host_is_a_name_or_an_ipv6_address() {
    let server = Server::start_with(&["--bind", "127.0.0.1", "::1"]);
    for host in ["localhost", "[::1]"] {
        assert_works(&format!("redis://{host}:{}", server.address().port())).await;
    }
}

#[tokio::test]
async fn keys_go_to_the_numbered_database() {
    let server = Server::start();
    assert_works(&format!("{}/3", server.url())).await;
    let keyspace: String = server.command(&["INFO", "keyspace"]);
    assert!(
        keyspace.contains("db3:") && !keyspace.contains("db0:"),
        "{keyspace}"
    );
    assert_refused(&format!("{}/16", server.url()), &["DB index is out of range"]).await;
}

async fn assert_corrected(deployment: &Deployment, port: u16, schemes: &[&str], phrases: &[&str]) {
    for &scheme in schemes {
        let service = if scheme == "redis+sentinel" { "/cache" } else { "" };
        assert_refused(
            &format!("{scheme}://{}:{port}{service}", deployment.host.address),
            phrases,
        )
        .await;
    }
}

#[tokio::test]
async fn a_cluster_node_is_named_as_one() {
    let schemes = ["redis", "redis+sentinel", "redis+proxy"];
    let phrases = ["node of a Redis Cluster", "`redis+cluster://"];
    assert_corrected(&Deployment::start(Kind::Cluster), 27001, &schemes, &phrases).await;
}

#[tokio::test]
async fn a_proxy_is_named_as_one() {
    let deployment = Deployment::start(Kind::Proxy);
    let schemes = ["redis", "redis+sentinel", "redis+cluster"];
    for port in [27201, 27401] {
        assert_corrected(&deployment, port, &schemes, &["is a proxy", "`redis+proxy://"]).await;
    }
}

#[tokio::test]
async fn a_sentinel_a_master_and_a_replica_are_told_apart() {
    let deployment = Deployment::start(Kind::Sentinel);
    let schemes = ["redis", "redis+cluster", "redis+proxy"];
    assert_corrected(
        &deployment,
        27101,
        &schemes,
        &["is a sentinel", "`redis+sentinel://"],
    )
    .await;
    let schemes = ["redis+sentinel", "redis+cluster"];
    assert_corrected(&deployment, 27001, &schemes, &["plain Redis server", "`redis://"]).await;
    assert_corrected(&deployment, 27002, &["redis"], &["is a replica", "its master"]).await;
    assert_refused(&deployment.url.replace("/cache", "/other"), &["no such service"]).await;
}
