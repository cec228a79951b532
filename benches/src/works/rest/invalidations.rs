//! Invalidations a second, beside the usual DEL and PUBLISH, which no one can replay.

use anyhow::Result;

use crate::{
    compare::{compare, trial},
    contenders::{Cofferdam, Contender, Setup, connect},
    database::Database,
    works::share_out,
};

#[derive(Clone, Copy)]
struct Case {
    calls: u64,
    tasks: u64,
    keys_a_call: u64,
}

impl Case {
    /// In thousands of keys a second.
    async fn time<F>(self, invalidate: impl Fn(Vec<u64>) -> F + Clone + Send + 'static) -> Result<Vec<f64>>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let Self {
            calls,
            tasks,
            keys_a_call,
        } = self;
        let rate = share_out(calls, tasks, |calls| {
            let invalidate = invalidate.clone();
            async move {
                for call in calls {
                    invalidate((call * keys_a_call..(call + 1) * keys_a_call).collect()).await?;
                }
                Ok(())
            }
        });
        Ok(vec![rate.await? * keys_a_call as f64 / 1e3])
    }
}

pub async fn run(redis: &str) -> Result<()> {
    let (url, connection) = (redis.to_owned(), connect(redis).await?);
    let ours = trial(async move |case: Case| {
        let Cofferdam(cache) = Cofferdam::<u64>::start(&Setup::new(&url, Database::default())).await?;
        case.time(move |keys| {
            let cache = cache.clone();
            async move {
                match keys[..] {
                    [key] => Ok(cache.invalidate(&key).await?),
                    _ => Ok(cache.invalidate_many(keys).await?),
                }
            }
        })
        .await
    });
    let theirs = trial(async move |case: Case| {
        let connection = connection.clone();
        case.time(move |keys| {
            let mut connection = connection.clone();
            async move {
                let message = serde_json::to_vec(&keys)?;
                Ok(redis::pipe()
                    .del(keys)
                    .publish("changes", message)
                    .exec_async(&mut connection)
                    .await?)
            }
        })
        .await
    });
    let cases = [
        (
            "1-task",
            Case {
                calls: 500,
                tasks: 1,
                keys_a_call: 1,
            },
        ),
        (
            "64-task",
            Case {
                calls: 6400,
                tasks: 64,
                keys_a_call: 1,
            },
        ),
        (
            "100 keys a call",
            Case {
                calls: 100,
                tasks: 1,
                keys_a_call: 100,
            },
        ),
    ];
    let entrants = [("cofferdam", ours), ("DEL and PUBLISH", theirs)];
    compare("Invalidated keys", &[("thousands/s", 1)], &cases, &entrants).await
}
