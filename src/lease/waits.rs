//! Probes that travel from lease to lease along their waits, so that processes can find a cycle of loads.
//!
//! `cofferdam:{}waits:1:<token in hex>` holds the 8-byte ids of the probes that have reached that lease.
//! The 1 is the format. It lasts for a second after it was last written.

use std::collections::{BTreeSet, HashMap};

use super::Leases;
use crate::{entry::Token, redis::Script};

static ADD: Script = Script::new(&[include_str!("waits.lua")]);

/// More probes than this are not passed on, and a cycle through the rest ends in a timeout.
const MAX_PROBES: usize = 1024;

/// One wait for another process's lease.
pub(crate) struct Probe {
    pub id: Token,
    pub holder: Token,
    /// This process's leases, whose loads can't end until the wait does.
    pub held_up: Vec<Token>,
}

impl Leases {
    /// Sends each probe to its holder, with those that have reached the leases it holds up. Gives the
    /// ids of those that have come back.
    pub async fn probe(&self, probes: &[Probe]) -> Vec<Token> {
        let leases: BTreeSet<_> = probes.iter().flat_map(|probe| &probe.held_up).collect();
        let keys: Vec<_> = leases.iter().map(|lease| key_of(lease)).collect();
        let lists = self
            .redis
            .get_each(&keys.iter().map(String::as_bytes).collect::<Vec<_>>())
            .await;
        let lists: HashMap<_, _> = leases
            .into_iter()
            .zip(lists)
            .filter_map(|(lease, list)| Some((lease, list.ok()??)))
            .collect();

        let (mut returned, mut sent) = (Vec::new(), Vec::new());
        for Probe { id, holder, held_up } in probes {
            let arrived = held_up.iter().filter_map(|lease| lists.get(lease));
            let arrived: BTreeSet<&Token> = arrived.flat_map(|list| list.as_chunks().0).collect();
            if arrived.contains(id) {
                returned.push(*id);
            } else {
                let ids: Vec<u8> = [id]
                    .into_iter()
                    .chain(arrived)
                    .take(MAX_PROBES)
                    .flatten()
                    .copied()
                    .collect();
                sent.push((key_of(holder), ids));
            }
        }
        let calls: Vec<_> = sent.iter().map(|(key, ids)| (key.as_bytes(), &ids[..])).collect();
        self.redis.run_each(&ADD, MAX_PROBES, &calls).await;
        returned
    }
}

fn key_of(token: &Token) -> String {
    format!("cofferdam:{{}}waits:1:{:016x}", u64::from_be_bytes(*token))
}
