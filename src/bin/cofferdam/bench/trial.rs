//! One column of one scenario, from empty caches to their removal.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result};
use cofferdam::Redis;
use indicatif::ProgressBar;
use tokio::time::sleep_until;

use super::{
    fleet::Fleet,
    origin::Origin,
    relay::Relay,
    scenario::{Attack, Defence},
    server::Server,
    tally::Column,
    traffic::Traffic,
    workload::Workload,
};
use crate::{cleanup, database::Database, signal::Stop};

pub struct Trial<'a> {
    pub database: &'a Database,
    pub server: Option<&'a Server>,
    pub workload: Workload,
    pub defence: Defence,
}

impl Trial<'_> {
    pub async fn run(&self, stop: &Stop, progress: &ProgressBar) -> Result<Column> {
        let (redis, relay) = stop.or(self.connect()).await?;
        let (name, origin) = (
            cleanup::unique_name(),
            Origin::new(self.database.clone(), self.workload),
        );
        // Not interrupted: an instance that is half built could not be closed.
        let fleet = Arc::new(Fleet::start(origin.clone(), self.defence, &name, redis.as_ref()).await?);
        let traffic = Traffic::new(fleet.clone());

        let measure = async {
            fleet.prepare().await?;
            origin.tally.begin();
            if self.defence == Defence::AllAndWarm {
                let began = Instant::now();
                fleet.warm().await?;
                origin.tally.warmed(began.elapsed());
            }
            tokio::join!(
                traffic.run(progress),
                self.cut(relay.as_ref(), origin.tally.start())
            )
            .0?;
            Ok(origin.tally.column(self.defence))
        };
        let outcome = stop.or(measure).await;

        let mut ids = traffic.stop().await;
        ids.extend(
            self.workload
                .cached_at_first()
                .into_iter()
                .flatten()
                .chain(self.workload.popular()),
        );
        fleet.close().await;
        drop(relay);
        let cleaned = match self.server {
            // Its own server is about to go, if the terminal's Ctrl-C has not ended it already.
            Some(server) if outcome.is_ok() || !server.is_own() => {
                cleanup::erase(&server.redis, &name, ids).await
            }
            _ => Ok(()),
        };
        cleanup::conclude(outcome, cleaned)
    }

    async fn connect(&self) -> Result<(Option<Redis>, Option<Relay>)> {
        match self.server {
            Some(server) if self.workload.attack == Attack::Outage => {
                let relay = Relay::start(&server.url).await?;
                let redis = Redis::connect(&relay.url)
                    .await
                    .context("can't reach Redis through the relay")?;
                Ok((Some(redis), Some(relay)))
            }
            server => Ok((server.map(|server| server.redis.clone()), None)),
        }
    }

    async fn cut(&self, relay: Option<&Relay>, start: Instant) {
        let Some((relay, window)) = relay.zip(self.workload.attack.window()) else {
            return;
        };
        for (share, is_cut) in [(window.start, true), (window.end, false)] {
            sleep_until((start + self.workload.settings.duration.mul_f64(share)).into()).await;
            relay.set_cut(is_cut);
        }
    }
}
