//! Sentinel: the master is whichever the sentinels say. A replaced master goes on acknowledging writes
//! for seconds, so a working socket proves nothing.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::Value;
use tokio::time::Instant;

use super::{
    RedisError, RedisResult,
    link::{Incidents, Link},
    parse,
    routes::{Publisher, whole},
    url::{Access, Address},
};

const POLL: Duration = Duration::from_millis(250);
/// Sentinels tell each other of a failover within 2 s. If most have a lower epoch for this long, they
/// have been set up anew.
const RESET: Duration = Duration::from_secs(10);

/// The highest epoch that any sentinel has given. A sentinel that missed a failover has a lower one.
#[derive(Default)]
struct HighestEpoch {
    epoch: u64,
    /// Since when most sentinels have answered in every round, and none with that epoch.
    contradicted: Option<Instant>,
}

impl HighestEpoch {
    /// Whether to follow the best answer of a round, which has this `epoch`.
    fn accepts(&mut self, epoch: u64, most_answered: bool, now: Instant) -> bool {
        self.contradicted = (epoch < self.epoch && most_answered).then(|| self.contradicted.unwrap_or(now));
        let accepts = epoch >= self.epoch || self.contradicted.is_some_and(|since| now - since >= RESET);
        if accepts {
            *self = Self {
                epoch,
                contradicted: None,
            };
        }
        accepts
    }
}

pub(super) async fn follow(
    publisher: Publisher,
    addresses: Vec<Address>,
    service: String,
    access: Arc<Access>,
) {
    let link = |address| Link::new(address, access.clone(), Incidents::default());
    let sentinels: Vec<_> = addresses.into_iter().map(link).collect();
    let mut highest = HighestEpoch::default();
    loop {
        let answers = join_all(sentinels.iter().map(|sentinel| ask(sentinel, &service))).await;
        let most_answered = answers.iter().flatten().count() > sentinels.len() / 2;
        let newest = answers.into_iter().max_by_key(|answer| match answer {
            Ok((epoch, _)) => (2, *epoch),
            Err(error) => (u8::from(error.is_misconfiguration()), 0),
        });
        match newest {
            Some(Ok((epoch, master))) if highest.accepts(epoch, most_answered, Instant::now()) => {
                publisher.publish(Ok(whole(master)));
            }
            Some(Err(error)) => {
                highest.contradicted = None;
                publisher.publish(Err(error));
            }
            _ => {}
        }
        tokio::time::sleep(POLL).await;
    }
}

/// The configuration's epoch, and its master.
async fn ask(sentinel: &Link, service: &str) -> RedisResult<(u64, Address)> {
    // Until a failover ends, the first reply still has the old address.
    let mut questions = redis::pipe();
    questions
        .cmd("SENTINEL")
        .arg(("MASTER", service))
        .cmd("SENTINEL")
        .arg(("GET-MASTER-ADDR-BY-NAME", service));
    let replies = sentinel.connection().await?.send_all(&questions).await?;
    let [state, master] = <[Value; 2]>::try_from(replies).map_err(|_| RedisError::malformed())?;
    let (host, port) = parse::<Option<_>>(master)?.ok_or_else(|| {
        RedisError::misconfigured(format_args!(
            "the sentinel at {} monitors no such service; end the URL with a name from `SENTINEL MASTERS`",
            sentinel.address
        ))
    })?;
    let epoch = parse::<HashMap<String, Value>>(state)?
        .remove("config-epoch")
        .map_or(Ok(0), parse)?;
    Ok((epoch, Address { host, port }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_epoch_is_followed_only_once_most_sentinels_have_kept_to_it() {
        let (mut highest, start) = (HighestEpoch::default(), Instant::now());
        let mut accepts =
            |epoch, most, seconds| highest.accepts(epoch, most, start + Duration::from_secs(seconds));
        assert!(accepts(5, false, 0));
        assert!(!accepts(4, false, 1) && !accepts(4, false, 60));
        assert!(
            !accepts(0, true, 61) && accepts(5, true, 70) && !accepts(0, true, 71) && !accepts(0, true, 80)
        );
        assert!(accepts(0, true, 81) && accepts(0, false, 82));
    }
}
