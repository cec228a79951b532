//! Faults strike the server and each instance's network independently, so they overlap.

use std::{ops::Range, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};

use support::{
    MILLISECOND,
    relay::{Direction, Flow, Relay},
};

use crate::{
    deployment::Deployment,
    record::{History, What},
};

#[derive(Clone, Copy, Debug)]
pub enum NetworkFault {
    Cut,
    Delay,
    Hold,
    Discard,
}

#[derive(Clone, Copy, Debug)]
pub enum ServerFault {
    Freeze,
    Flush,
    Restart,
}

/// Returns by `end`, with everything healed.
pub async fn strike(deployment: &Deployment, history: &History, mut random: Rng, end: Instant) {
    let mut schedule = || Schedule {
        random: random.fork(),
        end,
    };
    let networks = (0..deployment.instances()).map(|id| strike_network(deployment, id, history, schedule()));
    tokio::join!(join_all(networks), strike_server(deployment, history, schedule()));
}

async fn strike_network(deployment: &Deployment, instance: usize, history: &History, mut schedule: Schedule) {
    use NetworkFault::*;
    while let Some(fault) = schedule.next(&[Cut, Delay, Hold, Discard]).await {
        let start = history.now();
        let direction = if schedule.random.bool() {
            Direction::Requests
        } else {
            Direction::Replies
        };
        let delay = MILLISECOND * schedule.random.u32(5..150);
        deployment.on_relays(instance, |relay| match fault {
            Cut => relay.cut(),
            Delay => relay.set(direction, Flow::Delay(delay)),
            Hold => relay.set(direction, Flow::Hold),
            Discard => relay.set(direction, Flow::Discard),
        });
        schedule.pause(50..1600).await;
        if matches!(fault, Discard) {
            // TCP never goes on past bytes that it lost.
            deployment.on_relays(instance, Relay::cut);
            sleep(Duration::from_millis(20)).await;
        }
        deployment.on_relays(instance, Relay::heal);
        history.add(start, What::Network { instance, fault });
    }
}

async fn strike_server(deployment: &Deployment, history: &History, mut schedule: Schedule) {
    use ServerFault::*;
    while let Some(fault) = schedule.next(&[Freeze, Flush, Flush, Restart]).await {
        let start = history.now();
        match fault {
            Freeze => {
                deployment.freeze().await;
                schedule.pause(50..1300).await;
                deployment.thaw().await;
            }
            Flush => deployment.flush().await,
            Restart => {
                deployment.kill().await;
                schedule.pause(0..600).await;
                deployment.restart().await;
            }
        }
        history.add(start, What::Server(fault));
    }
}

struct Schedule {
    random: Rng,
    end: Instant,
}

impl Schedule {
    /// Waits out a calm, and picks the fault that ends it.
    async fn next<T: Copy>(&mut self, faults: &[T]) -> Option<T> {
        self.pause(100..2500).await;
        self.random
            .choice(faults)
            .copied()
            .filter(|_| Instant::now() < self.end)
    }

    async fn pause(&mut self, milliseconds: Range<u32>) {
        sleep_until(
            self.end
                .min(Instant::now() + MILLISECOND * self.random.u32(milliseconds)),
        )
        .await;
    }
}
