//! What a load leaves behind in Redis and in L1.

use std::{
    any::type_name,
    sync::{Arc, Once},
    time::Duration,
};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, Core, Job};
use crate::{
    Key, Source, Value, batcher,
    entry::{Draft, RoundTrip},
    error::{Error, Result},
    l2::L2,
    lease::{Fill, Lease},
    row::Row,
    stats::Event,
};

/// Far beyond the silence after which a connection is given up. Rows that live longer need no timer.
const SLOWEST_FILL: Duration = Duration::from_secs(10);

/// Ends each job. A row takes the place of the old one, and an error removes it.
pub(super) fn store<K: Key, V: Value>(
    core: &Core<K, V>,
    outcomes: impl IntoIterator<Item = (Job<K, V>, Result<Row<V>>)>,
) {
    let fillings: Vec<_> = outcomes
        .into_iter()
        .filter_map(|(job, row)| Filling::prepare(core, job, row))
        .collect();
    if let Some(fleet) = &core.fleet {
        fleet.fills.submit(fillings);
    }
}

/// The outcome of a load, on its way to Redis.
pub(crate) struct Filling<K, V> {
    pub ending: Ending<K, V>,
    pub lease: Lease,
    pub fill: Fill,
}

/// What is left to do in this process once Redis has answered.
pub(crate) struct Ending<K, V> {
    pub job: Job<K, V>,
    outcome: Result<Row<V>>,
    /// A slow fill can outlast a short lifetime, and callers who come after that must not get this row.
    _expiry: Option<AbortOnDropHandle<()>>,
}

impl<K: Key, V: Value> Filling<K, V> {
    /// With its lane. A job that had no lease never writes to L2, so it ends here.
    fn prepare(core: &Core<K, V>, mut job: Job<K, V>, mut outcome: Result<Row<V>>) -> Option<(usize, Self)> {
        let fleet = core.fleet.as_ref();
        let draft = fleet
            .zip(outcome.as_mut().ok())
            .and_then(|(fleet, row)| fleet.codec.encode(core, row));
        let (Some(lease), Some(fleet), Some(view)) =
            (job.lease.take(), fleet, fleet.and_then(|fleet| fleet.log.view()))
        else {
            Ending {
                job,
                outcome,
                _expiry: None,
            }
            .complete(false);
            return None;
        };
        let now = Instant::now();
        let fill = match (&outcome, draft) {
            // A reviser's load gives nothing when it has learnt nothing about the row.
            (Ok(Row { value: None, .. }), _) if job.revising.is_some() => Fill::Leave,
            (Ok(Row { life, .. }), Some(draft)) if now < life.stale_until => Fill::Store(
                fleet.l2.encode(draft, life, lease.stamp, view.clock),
                life.stale_until - now,
            ),
            _ => Fill::Remove,
        };
        // A reviser judges a row's age for itself.
        let last = |row: &Row<V>| {
            if job.revising.is_some() {
                row.life.stale_until
            } else {
                row.life.fresh_until
            }
        };
        let last = outcome
            .as_ref()
            .ok()
            .map(last)
            .filter(|last| *last < now + SLOWEST_FILL);
        let _expiry = last.map(|last| job.detach_at(last));
        let (lane, job) = job.in_lane(fleet);
        Some((
            lane,
            Self {
                ending: Ending {
                    job,
                    outcome,
                    _expiry,
                },
                lease,
                fill,
            },
        ))
    }
}

impl<K: Key, V: Value> Ending<K, V> {
    /// A row whose lease was `revoked` reaches its callers, and is stored nowhere.
    pub fn complete(self, revoked: bool) {
        match self.outcome {
            Ok(row) if revoked => self.job.report(Ok(Answer {
                row,
                source: Source::Loader,
            })),
            Ok(row) => self.job.complete(row, Source::Loader),
            Err(error) => self.job.fail_and_remove(error),
        }
    }
}

impl<K: Key, V: Value> batcher::Item for Filling<K, V> {
    fn weight(&self) -> usize {
        L2::weight_of(self.fill.bytes())
    }
}

/// Encodes loaded values, and tells once of each way in which they do not suit Redis.
pub(crate) struct Codec {
    undecodable: Once,
    lossy: Once,
    too_large: Once,
}

impl Default for Codec {
    fn default() -> Self {
        Self {
            undecodable: Once::new(),
            lossy: Once::new(),
            too_large: Once::new(),
        }
    }
}

impl Codec {
    /// Gives the row's entry, unless Redis can't hold it. The row's value becomes the one that other
    /// processes will decode, so that all give the same.
    fn encode<K, V: Value>(&self, core: &Core<K, V>, row: &mut Row<V>) -> Option<Draft> {
        let Some(original) = &mut row.value else {
            return Some(Draft::absent());
        };
        let warn = |once: &Once, problem: &str| {
            let (cache, value_type) = (core.names.name(), type_name::<V>());
            once.call_once(|| tracing::warn!(parent: None, cache, value_type, "{problem}"));
        };
        let Some(RoundTrip {
            value,
            draft,
            is_lossy,
        }) = RoundTrip::of(&**original)
        else {
            core.counters.count(Event::Unstorable);
            warn(
                &self.undecodable,
                "a value can't be encoded and decoded again, so it stays out of Redis, and each process \
                 loads its own. Look for `skip_serializing` with no default, `RawValue`, or a field that is \
                 written and read under different names",
            );
            return None;
        };
        *original = Arc::new(value);
        if is_lossy {
            warn(
                &self.lossy,
                "a value reads back from Redis as another, and every process gives the one that reads back. \
                 Look for nested options, `untagged`, or a field that is written and read differently",
            );
        }
        if draft.is_too_large() {
            core.counters.count(Event::Unstorable);
            warn(
                &self.too_large,
                "a value is over 16 MiB, so it stays out of Redis, and each process loads its own",
            );
            return None;
        }
        Some(draft)
    }
}

/// Whether the `error` ends the stale value that the job was to replace.
pub(super) fn ends_stale_value<K, V>(job: &Job<K, V>, error: &Error) -> bool {
    let (Some(may_hide), Some(current)) = (&job.core.lifetimes.stale_if, &job.flight.state.current) else {
        return false;
    };
    Instant::now() >= current.row.life.fresh_until && !may_hide(error)
}
