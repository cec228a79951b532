//! Sentinel: the master is whichever the sentinels say. A replaced master goes on acknowledging writes
//! for seconds, so a working socket proves nothing.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::Value;

use super::{
    RedisError, RedisResult,
    link::{Incidents, Link},
    parse,
    routes::{Publisher, whole},
    url::{Access, Address},
};

const POLL: Duration = Duration::from_millis(250);

pub(super) async fn follow(
    publisher: Publisher,
    addresses: Vec<Address>,
    service: String,
    access: Arc<Access>,
) {
    let link = |address| Link::new(address, access.clone(), Incidents::default());
    let sentinels: Vec<_> = addresses.into_iter().map(link).collect();
    loop {
        let answers = join_all(sentinels.iter().map(|sentinel| ask(sentinel, &service))).await;
        // A sentinel that missed a failover has a lower epoch.
        let newest = answers.into_iter().max_by_key(|answer| match answer {
            Ok((epoch, _)) => (2, *epoch),
            Err(error) => (u8::from(error.is_misconfiguration()), 0),
        });
        newest.into_iter().for_each(|answer| publisher.publish(answer.map(|(_, master)| whole(master))));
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
    let epoch = parse::<HashMap<String, Value>>(state)?.remove("config-epoch").map_or(Ok(0), parse)?;
    Ok((epoch, Address { host, port }))
}
