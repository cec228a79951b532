//! A trace of requests, read once from a file or a pipe and checked before any is made.

mod format;

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;

pub use self::format::Format;
use crate::{database::Id, report};

const MAX_DISTINCT_KEYS: Id = 20_000_000;
const SPOOL_FAILED: &str = "can't write a temporary file (TMPDIR sets its place)";

/// Keys are numbered from 0 as they first appear, so the trace's own never reach Redis.
pub struct Trace {
    pub requests: u64,
    pub distinct_keys: Id,
    /// The id of each request: on disk, so that memory does not grow with the requests.
    spool: File,
}

impl Trace {
    /// Reads the file, or standard input for `-`.
    pub fn open(path: &Path, format: Format) -> Result<Self> {
        if path == Path::new("-") {
            return Self::read(io::stdin(), format).context("standard input");
        }
        let read = || Self::read(File::open(path)?, format);
        read().with_context(|| path.display().to_string())
    }

    fn read(input: impl Read, format: Format) -> Result<Self> {
        let progress = report::progress("Reading", None);
        let mut spool = BufWriter::new(tempfile::tempfile().context(SPOOL_FAILED)?);
        let mut ids = HashMap::<Box<[u8]>, Id>::new();
        let mut requests = 0;
        format.for_each_key(input, |key| {
            let next = ids.len() as Id;
            let id = *ids.entry(key.into()).or_insert(next);
            ensure!(
                id < MAX_DISTINCT_KEYS,
                "there are more than {} distinct keys: replay a part of the trace",
                HumanCount(MAX_DISTINCT_KEYS.into())
            );
            requests += 1;
            progress.inc(1);
            spool.write_all(&id.to_ne_bytes()).context(SPOOL_FAILED)
        })?;
        ensure!(requests > 0, "the trace is empty");
        spool.rewind().context(SPOOL_FAILED)?;
        Ok(Self {
            requests,
            distinct_keys: ids.len() as Id,
            spool: spool.into_inner()?,
        })
    }

    /// The id of each request, in order.
    pub fn into_ids(self) -> impl Iterator<Item = io::Result<Id>> {
        let mut spool = BufReader::new(self.spool);
        (0..self.requests).map(move |_| {
            let mut id = [0; size_of::<Id>()];
            spool.read_exact(&mut id).map(|()| Id::from_ne_bytes(id))
        })
    }
}
