//! Redis Cluster: each master has a link of its own, so one that fails costs only its own keys.

use std::time::Duration;

use futures_util::future::select_ok;
use redis::Value;

use super::{
    RedisError, RedisResult,
    connection::Connection,
    handshake::open,
    parse,
    routes::{Layout, Publisher},
    url::Address,
};

const SLOTS: u16 = 16384;
/// The layout is read this often, or as often as the first pause allows while requests are failing.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(900)];

pub(super) fn slot_of(key: &[u8]) -> u16 {
    let tag = || {
        let inside = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
        inside
            .get(..inside.iter().position(|byte| *byte == b'}')?)
            .filter(|tag| !tag.is_empty())
    };
    crc16::State::<crc16::XMODEM>::calculate(tag().unwrap_or(key)) % SLOTS
}

/// From the details of a MOVED or ASK reply by the node at `from`.
pub(super) fn redirection(details: &str, from: &Address) -> Option<Address> {
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    Some(node(host, port.parse().ok()?, from))
}

/// A node that gives no host means the one by which it was reached.
fn node(host: &str, port: u16, from: &Address) -> Address {
    Address {
        host: if host.is_empty() { &from.host } else { host }.into(),
        port,
    }
}

pub(super) async fn follow(publisher: Publisher, seeds: Vec<Address>) {
    let mut nodes = Vec::new();
    loop {
        let survey = survey(&publisher, &seeds, &nodes).await;
        publisher.publish(survey.map(|survey| {
            nodes = survey.nodes;
            survey.layout
        }));
        tokio::time::sleep(PAUSES[0]).await;
        let _ = tokio::time::timeout(PAUSES[1], publisher.routes.layout_in_doubt.notified()).await;
    }
}

#[derive(Default)]
struct Survey {
    layout: Layout,
    /// Replicas too.
    nodes: Vec<Address>,
}

async fn survey(publisher: &Publisher, seeds: &[Address], nodes: &[Address]) -> RedisResult<Survey> {
    let mut masters = publisher
        .current()
        .map(|table| table.links.clone())
        .unwrap_or_default();
    fastrand::shuffle(&mut masters);
    for master in masters {
        if let Ok(survey) = async { ask(&master.connection().await?, &master.address).await }.await {
            return Ok(survey);
        }
    }
    let access = &publisher.routes.access;
    let others = seeds.iter().chain(fastrand::choose_multiple(nodes, 3));
    let asking =
        others.map(|address| Box::pin(async move { ask(&open(address, access).await?, address).await }));
    Ok(select_ok(asking.collect::<Vec<_>>()).await?.0)
}

async fn ask(connection: &Connection, asked: &Address) -> RedisResult<Survey> {
    let mut survey = Survey::default();
    for range in parse::<Vec<Vec<Value>>>(connection.send(redis::cmd("CLUSTER").arg("SLOTS")).await?)? {
        let [first, last, nodes @ ..] = &range[..] else {
            return Err(RedisError::malformed());
        };
        let nodes = nodes.iter().map(|entry| match entry.as_sequence() {
            Some([host, port, ..]) => Ok(node(
                &parse::<Option<String>>(host.clone())?.unwrap_or_default(),
                parse(port.clone())?,
                asked,
            )),
            _ => Err(RedisError::malformed()),
        });
        let nodes = nodes.collect::<RedisResult<Vec<_>>>()?;
        let slots = parse(first.clone())?..=parse(last.clone())?;
        survey
            .layout
            .extend(nodes.first().map(|master| (slots, master.clone())));
        survey.nodes.extend(nodes);
    }
    survey.layout.sort_by_key(|(slots, _)| *slots.start());
    if survey.layout.is_empty() {
        return Err(RedisError::passing(format_args!(
            "the Cluster node at {asked} knows of no slots yet"
        )));
    }
    Ok(survey)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hash_tag_with_something_in_it_decides_the_slot() {
        assert_eq!(slot_of(b"123456789"), 0x31C3);
        assert_eq!(slot_of(b"a{123456789}{b}"), 0x31C3);
        assert_ne!(slot_of(b"a{}{123456789}"), 0x31C3);
    }
}
