//! Following the log. Each read is also the heartbeat that says this process is up to date.

use std::{sync::atomic::Ordering, time::Duration};

use tokio::time::Instant;

use super::{Log, Record, TRUST};
use crate::{
    clock::micros,
    entry::Position,
    redis::{RedisResult, Witness},
};

const HEARTBEAT: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(50);

pub(crate) enum Change {
    /// The log was reached for the first time: what came before is unknown.
    Joined,
    /// Records were lost.
    Gap,
    Cleared,
    /// `own` records took effect here when they were made.
    Record {
        record: Record,
        own: bool,
    },
}

#[derive(Default)]
pub(crate) struct Follower {
    position: Position,
    floor: Position,
    /// When this process last told the others where it is. `None` if it should do so now.
    reported: Option<Instant>,
    cut_off: Option<Witness>,
}

impl Follower {
    /// Runs until it is dropped.
    pub async fn run(mut self, log: &Log, apply: impl Fn(Change)) {
        let mut stream_waiter = log.redis.stream_waiter();
        loop {
            if self.beat(log, &apply).await.is_err() {
                tokio::time::sleep(RETRY).await;
            } else if let Some(left) = self
                .reported
                .and_then(|reported| HEARTBEAT.checked_sub(reported.elapsed()))
            {
                // The time that the beat took counts, or a distant Redis would leave gaps between beats.
                stream_waiter.wait(&log.stream, self.position, left).await;
            }
        }
    }

    /// Applies the log up to its end, and publishes how that went.
    pub async fn beat(&mut self, log: &Log, apply: impl Fn(Change)) -> RedisResult<()> {
        let result = self.read_to_end(log, apply).await;
        if let Err(error) = &result {
            log.current_until.store(0, Ordering::Release);
            self.cut_off = Some(log.redis.note_cut_off(error));
        } else {
            self.cut_off = None;
            log.redis.note_in_touch();
        }
        log.progress
            .send_modify(|progress| progress.trouble = result.clone().err());
        result
    }

    async fn read_to_end(&mut self, log: &Log, apply: impl Fn(Change)) -> RedisResult<()> {
        loop {
            // The report goes first: a process that `sync` did not count then reads its record.
            let reported = match self.reported {
                Some(reported) if reported.elapsed() < HEARTBEAT => reported,
                _ => self.report(log).await?,
            };
            let asked = Instant::now();
            let page = log.read(self.position).await?;
            match page.records {
                None => {
                    if self.position == 0 {
                        apply(Change::Joined);
                    } else {
                        apply(Change::Gap);
                        log.redis.note_gap();
                    }
                    self.position = page.head;
                }
                Some(records) => {
                    if page.floor > self.floor {
                        apply(Change::Cleared);
                    }
                    for (position, writer, record) in records {
                        if record == Record::Sync {
                            self.reported = None;
                        }
                        apply(Change::Record {
                            record,
                            own: writer == log.member,
                        });
                        self.position = position;
                    }
                }
            }
            self.floor = page.floor;
            if self.position >= page.head {
                log.current_until
                    .store(micros(reported + TRUST - log.started), Ordering::Release);
                log.progress
                    .send_modify(|progress| (progress.applied, progress.caught_up) = (self.position, asked));
                return Ok(());
            }
        }
    }

    async fn report(&mut self, log: &Log) -> RedisResult<Instant> {
        let sent = Instant::now();
        let peers = log.followers("report", self.position).await?;
        log.progress.send_modify(|progress| progress.peers = peers);
        Ok(*self.reported.insert(sent))
    }
}
