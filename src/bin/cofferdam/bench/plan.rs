//! Which scenarios can run, and on which Redis.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::{
    Options,
    relay::Relay,
    scenario::{Attack, Defence, Scenario},
    server::Server,
};

pub struct Plan {
    pub scenarios: Vec<Scenario>,
    pub left_out: Vec<Scenario>,
    pub notices: Vec<String>,
    pub server: Option<Server>,
    /// For the outage, if no relay can stand in front of the user's Redis.
    stand_in: Option<Server>,
}

impl Plan {
    pub async fn make(options: &Options) -> Result<Self> {
        let server = match options.redis.as_deref() {
            Some("none") => None,
            Some(url) => Some(Server::connect(url).await?),
            None => Server::start().await?,
        };
        let is_asked =
            |scenario: &Scenario| options.scenarios.is_empty() || options.scenarios.contains(scenario);
        let scenarios = Scenario::value_variants()
            .iter()
            .copied()
            .filter(is_asked)
            .collect();
        let mut plan = Self {
            scenarios,
            left_out: Vec::new(),
            notices: Vec::new(),
            server,
            stand_in: None,
        };

        match &plan.server {
            None => {
                plan.notices.push(
                    "There is no Redis, so each instance caches alone, and no column has a lease.".into(),
                );
                plan.leave_out(
                    Scenario::needs_redis,
                    "there is no Redis. Install redis-server, or give --redis a URL.",
                );
            }
            Some(server) if is_asked(&Scenario::Outage) && !Relay::can_front(&server.url) => {
                let cause = "no relay can stand in front of Sentinel, Cluster or TLS";
                plan.stand_in = Server::start().await?;
                if plan.stand_in.is_some() {
                    plan.notices.push(format!(
                        "The outage ran on a redis-server of the harness's own: {cause}."
                    ));
                } else {
                    let cause = format!("{cause}. Install redis-server, or give --redis a redis:// URL.");
                    plan.leave_out(|scenario| scenario == Scenario::Outage, &cause);
                }
            }
            Some(_) => {}
        }
        ensure!(
            !plan.scenarios.is_empty(),
            "nothing to run. {}",
            plan.notices.pop().unwrap_or_default()
        );
        Ok(plan)
    }

    pub fn attacks(&self) -> impl Iterator<Item = (Scenario, Attack)> {
        self.scenarios
            .iter()
            .flat_map(|scenario| scenario.attacks().iter().map(|attack| (*scenario, *attack)))
    }

    pub fn defences(&self, attack: Attack) -> impl Iterator<Item = Defence> {
        attack
            .defences()
            .iter()
            .copied()
            .filter(|defence| self.server.is_some() || !defence.needs_redis())
    }

    pub fn server_for(&self, attack: Attack) -> Option<&Server> {
        self.stand_in
            .as_ref()
            .filter(|_| attack == Attack::Outage)
            .or(self.server.as_ref())
    }

    fn leave_out(&mut self, is_impossible: fn(Scenario) -> bool, cause: &str) {
        self.left_out = self
            .scenarios
            .extract_if(.., |scenario| is_impossible(*scenario))
            .collect();
        let values = self.left_out.iter().filter_map(Scenario::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        if !names.is_empty() {
            self.notices
                .push(format!("Left out {}: {cause}", names.join(" and ")));
        }
    }
}
