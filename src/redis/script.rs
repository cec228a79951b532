//! Lua scripts. Each is safe to repeat, and treats each of its keys on its own.

use std::sync::OnceLock;

use redis::Cmd;

/// A script's first line, if it must go on working when Redis is out of memory.
pub(crate) const EVEN_WHEN_FULL: &str = "#!lua flags=allow-oom\n";
/// Defines `now`, in microseconds, and `digits`.
pub(crate) const TIME: &str = include_str!("time.lua");

pub(crate) struct Script {
    parts: &'static [&'static str],
    digest: OnceLock<String>,
}

impl Script {
    pub const fn new(parts: &'static [&'static str]) -> Self {
        Self {
            parts,
            digest: OnceLock::new(),
        }
    }

    pub(super) fn source(&self) -> String {
        self.parts.concat()
    }

    pub(super) fn by_digest(&self, keys: &[&[u8]]) -> Cmd {
        let digest = self
            .digest
            .get_or_init(|| redis::Script::new(&self.source()).get_hash().into());
        redis::cmd("EVALSHA").arg(digest).arg(keys.len()).arg(keys).take()
    }

    pub(super) fn with_source(&self, keys: &[&[u8]]) -> Cmd {
        redis::cmd("EVAL")
            .arg(self.source())
            .arg(keys.len())
            .arg(keys)
            .take()
    }
}
