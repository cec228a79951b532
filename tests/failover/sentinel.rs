use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering::SeqCst},
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};

use support::{
    SECOND,
    deployment::{Deployment, Kind},
    process::Process,
    relay::Relay,
    server::Server,
    until, within,
};

use crate::{
    fleet::{CACHED, Fleet, LOG, sees_the_update},
    load::survives,
    servers::{SENTINELS, poll, start},
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_killed_master_is_survived() {
    let (servers, fleet) = start(Kind::Sentinel).await;
    survives("Sentinel, master killed", &fleet, servers.fail_over("kill", 1)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_frozen_master_is_survived() {
    let (servers, fleet) = start(Kind::Sentinel).await;
    survives("Sentinel, master frozen", &fleet, servers.fail_over("freeze", 1)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_failover_is_followed_with_a_sentinel_down() {
    let (servers, fleet) = start(Kind::Sentinel).await;
    servers.control("freeze", "sentinel-1");
    survives(
        "Sentinel, master killed and a sentinel frozen",
        &fleet,
        servers.fail_over("kill", 1),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_failover_is_followed_while_the_old_master_still_answers() {
    let (servers, fleet) = start(Kind::Sentinel).await;
    // The sentinels can neither demote it nor close its clients' connections.
    servers.run(
        1,
        &[
            "ACL",
            "SETUSER",
            "default",
            "-slaveof",
            "-replicaof",
            "-client|kill",
        ],
    );
    poll("the failover starts", || {
        servers
            .ask::<()>(SENTINELS[1], &["SENTINEL", "FAILOVER", "cache"])
            .is_ok()
    })
    .await;
    servers.until_replaced(1).await;

    within(2 * SECOND, "the old master is left", async || {
        servers.run(1, &["DEL", LOG]);
        fleet.until_it_uses_redis().await;
        servers.keys(1, LOG).is_empty()
    })
    .await;
    assert!(
        servers
            .command::<String>(1, &["INFO", "replication"])
            .contains("role:master")
    );
}

/// As behind a DNS name or a load balancer: new connections reach the new master, and old ones stay open.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_demoted_master_is_left_though_its_connections_stay_open() {
    let servers = Deployment::start(Kind::Sentinel);
    (1..=3).for_each(|sentinel| servers.control("kill", &format!("sentinel-{sentinel}")));
    let (host, port) = (servers.host.address, Arc::new(AtomicU16::new(27001)));
    let (endpoint, target) = (TcpListener::bind((host, 0)).await.unwrap(), port.clone());
    let url = format!("redis://{}", endpoint.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = endpoint.accept().await {
            let Ok(mut server) = TcpStream::connect((host, target.load(SeqCst))).await else {
                continue;
            };
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    let fleet = Fleet::start(&url).await;

    servers.command::<()>(2, &["REPLICAOF", "NO", "ONE"]);
    port.store(27002, SeqCst);
    servers.command::<()>(1, &["REPLICAOF", &host.to_string(), "27002"]);

    fleet.update();
    within(2 * SECOND, "writes work", async || {
        fleet.caches[0].invalidate_many(CACHED).await.is_ok()
    })
    .await;
    fleet.until_it_uses_redis().await;
    assert!(sees_the_update(&fleet.caches[1]).await);
}

/// A sentinel on its own, which takes `master` for the outcome of the failover with this `epoch`.
fn lone_sentinel(master: &Server, epoch: u64) -> (Process, u16, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = format!(
        "sentinel monitor cache 127.0.0.1 {} 2\nsentinel config-epoch cache {epoch}\n",
        master.address().port()
    );
    let (process, port) = Process::on_a_free_port("a sentinel", |port| {
        std::fs::write(&file, format!("bind 127.0.0.1\nport {port}\n{settings}")).unwrap();
        let mut command = Process::command("KILL");
        Process::start(
            command.arg(Server::program()).arg(file.path()).arg("--sentinel"),
            "+monitor",
        )
    });
    (process, port, file)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sentinel_that_missed_a_failover_is_not_followed_when_it_alone_answers() {
    let (deposed, master) = (Server::start(), Server::start());
    let (behind, informed) = (lone_sentinel(&deposed, 1), lone_sentinel(&master, 2));
    let relay = Relay::start(([127, 0, 0, 1], informed.1).into()).await;
    let url = format!(
        "redis+sentinel://127.0.0.1:{},{}/cache",
        behind.1,
        relay.url().replace("redis://", "")
    );
    let redis = cofferdam::Redis::connect(url).await.unwrap();
    let cache = cofferdam::Cache::<u64, u64>::builder("rows")
        .redis(&redis)
        .build()
        .await
        .unwrap();

    relay.cut();
    let mut sentinel = redis::Client::open(("127.0.0.1", behind.1))
        .unwrap()
        .get_connection()
        .unwrap();
    let mut commands = || {
        redis::cmd("INFO")
            .arg("stats")
            .query::<redis::InfoDict>(&mut sentinel)
            .unwrap()
            .get::<u64>("total_commands_processed")
            .unwrap()
    };
    // Each look is a command itself, and each round of the client is two.
    let mut wanted = commands() + 8;
    until("it has been asked again and again", async || {
        wanted += 1;
        commands() >= wanted
    })
    .await;
    cache.invalidate(&1).await.unwrap();
    assert_eq!(
        [&deposed, &master].map(|server| server.command::<bool>(&["EXISTS", LOG])),
        [false, true]
    );
}
