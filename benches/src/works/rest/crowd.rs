//! What one cache, and a hundred on one `Redis`, cost when idle, and how fast they hit.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use cofferdam::Redis;

use crate::{
    compare::print_row,
    contenders::{Cofferdam, Contender, Setup},
    database::{Database, Row},
    server::Server,
    works::{l1_hit::read_on_threads, read_each},
};

const KEYS: u64 = 20_000;
const TASKS: u64 = 64;
const IDLE: Duration = Duration::from_secs(3);

/// Spreads the keys over its caches.
struct Crowd<const CACHES: usize>(Vec<Cofferdam<u64>>);

impl<const CACHES: usize> Contender<u64> for Crowd<CACHES> {
    async fn start(setup: &Setup) -> Result<Self> {
        let redis = Redis::connect(&setup.redis).await?;
        let mut caches = Vec::new();
        for n in 0..CACHES {
            let setup = Setup {
                name: format!("{}-{n}", setup.name),
                ..setup.clone()
            };
            caches.push(Cofferdam(Cofferdam::builder(&setup).redis(&redis).build().await?));
        }
        Ok(Self(caches))
    }

    fn get(&self, key: &u64) -> impl Future<Output = Result<Arc<Row>>> + Send {
        self.0[*key as usize % CACHES].get(key)
    }
}

pub async fn run(redis: &str) -> Result<()> {
    measure::<1>(redis).await?;
    measure::<100>(redis).await
}

async fn measure<const CACHES: usize>(redis: &str) -> Result<()> {
    println!("\nCaches on one `Redis`: {CACHES}, one round");
    let print = |label: &str, figure: f64| print_row(label, [format!("{figure:.1}")]);
    let mut server = Server::connect(redis).await?;
    let setup = Setup::new(redis, Database::default());
    let crowd = Arc::new(Crowd::<CACHES>::start(&setup).await?);

    // What starting sends, and the connections of earlier caches, are not counted.
    tokio::time::sleep(IDLE / 6).await;
    let ((), commands) = server.commands_during(tokio::time::sleep(IDLE)).await?;
    print("connections", (server.connections().await? - 1) as f64);
    print(
        "idle commands a second",
        commands.iter().map(|(_, calls)| calls / IDLE.as_secs_f64()).sum(),
    );
    for (command, calls) in commands {
        print(&format!("  {command}"), calls / IDLE.as_secs_f64());
    }

    read_each(&Arc::new(Crowd::<CACHES>::start(&setup).await?), KEYS, TASKS).await?;
    print(
        &format!("L2 hits, {TASKS}-task: thousands/s"),
        read_each(&crowd, KEYS, TASKS).await? / 1e3,
    );
    let keys = Vec::from_iter(0..KEYS);
    // The first round only warms up.
    read_on_threads(&*crowd, &[&keys])?;
    print("L1 hit: ns", read_on_threads(&*crowd, &[&keys])?[0]);
    ensure!(setup.database.loads() == KEYS, "some reads were loads");
    Ok(())
}
