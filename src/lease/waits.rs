//! Which leases wait for which, so that processes can find a cycle of loads among them.
//!
//! `cofferdam:{}waits:1:<token in hex>` holds the 8-byte tokens of the leases that wait for that one, at
//! any depth. The 1 is the format. It lasts for a second after it was last written.

use super::Leases;
use crate::{entry::Token, redis::Script};

static ADD: Script = Script::new(&[include_str!("waits.lua")]);

/// More leases than this are not passed on, and a cycle through the rest ends in a timeout.
const MAX_TOKENS: usize = 4096;

impl Leases {
    /// Notes that the leases in `held_up` wait for that of `holder`, and says whether it waits for one of them.
    pub async fn closes_cycle(&self, holder: Token, mut held_up: Vec<Token>) -> bool {
        held_up.truncate(MAX_TOKENS);
        let keys: Vec<_> = held_up.iter().map(key_of).collect();
        let lists = self.redis.get_each(&keys.iter().map(String::as_bytes).collect::<Vec<_>>()).await;
        held_up.extend(lists.iter().flatten().flatten().flat_map(|list| list.as_chunks().0));
        held_up.sort_unstable();
        held_up.dedup();
        if held_up.contains(&holder) {
            return true;
        }
        held_up.truncate(MAX_TOKENS);
        let arguments = (held_up.as_flattened(), MAX_TOKENS);
        let _ = self.redis.run::<bool>(&ADD, key_of(&holder).as_bytes(), arguments).await;
        false
    }
}

fn key_of(token: &Token) -> String {
    format!("cofferdam:{{}}waits:1:{:016x}", u64::from_be_bytes(*token))
}
