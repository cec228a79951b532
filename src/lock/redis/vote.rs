//! Asking servers side by side, and going on as soon as the outcome is certain.

use futures_util::{
    FutureExt,
    future::{join_all, select_all},
};

use crate::{RedisError, lock::backend::in_background, redis::RedisResult};

pub(super) struct Vote<T> {
    pub ayes: Vec<T>,
    pub noes: Vec<T>,
    /// The places of the servers that said no.
    pub refusers: Vec<usize>,
    pub majority: usize,
}

/// Fails if no majority answers. Slow servers are still asked, but not waited for.
pub(super) async fn vote<T, F>(
    requests: impl Iterator<Item = F>,
    is_aye: fn(&T) -> bool,
) -> RedisResult<Vote<T>>
where
    T: Send + 'static,
    F: Future<Output = RedisResult<T>> + Send + 'static,
{
    // Not a `FuturesUnordered`: it yields after polling its members, which wakes another thread each time.
    let mut pending: Vec<_> = requests
        .enumerate()
        .map(|(index, request)| Box::pin(request.map(move |reply| (index, reply))))
        .collect();
    let mut vote = Vote {
        ayes: Vec::new(),
        noes: Vec::new(),
        refusers: Vec::new(),
        majority: pending.len() / 2 + 1,
    };
    let mut failure = RedisError::malformed();
    while !vote.is_certain(pending.len()) {
        let ((index, reply), _, rest) = select_all(pending).await;
        pending = rest;
        match reply {
            Ok(reply) if is_aye(&reply) => vote.ayes.push(reply),
            Ok(reply) => {
                vote.noes.push(reply);
                vote.refusers.push(index);
            }
            Err(error) => failure = error,
        }
    }
    if !pending.is_empty() {
        in_background(join_all(pending).map(drop));
    }
    if vote.answers() >= vote.majority {
        Ok(vote)
    } else {
        Err(failure)
    }
}

impl<T> Vote<T> {
    pub fn is_won(&self) -> bool {
        self.ayes.len() >= self.majority
    }

    pub fn is_rejected(&self) -> bool {
        self.noes.len() >= self.majority
    }

    fn answers(&self) -> usize {
        self.ayes.len() + self.noes.len()
    }

    fn is_certain(&self, pending: usize) -> bool {
        let cannot_win = self.ayes.len() + pending < self.majority;
        self.is_won()
            || (cannot_win && self.answers() >= self.majority)
            || self.answers() + pending < self.majority
    }
}
