//! The few kinds of request that the stages make, each in the form that the deployment carries.

use redis::{FromRedisValue, ToRedisArgs, Value};

use super::{
    Redis, RedisResult, Script,
    exchange::{Request, exchange},
    parse, spread,
    url::Kind,
};

impl Redis {
    pub(crate) async fn get_each(&self, keys: &[&[u8]]) -> Vec<RedisResult<Option<Vec<u8>>>> {
        let bytes = |reply: RedisResult<Value>| match reply? {
            Value::BulkString(bytes) => Ok(Some(bytes)),
            _ => Ok(None),
        };
        let (kind, mget_backoff) = (self.kind(), &self.0.mget_backoff);
        if kind == Kind::Server || (kind == Kind::Proxy && keys.len() > 1 && !mget_backoff.avoids_mget()) {
            let reply = self
                .send(Request::new(redis::cmd("MGET").arg(keys).take(), None, 0))
                .await;
            if kind == Kind::Server || reply.is_ok() {
                return spread(reply, keys.len()).map(bytes).collect();
            }
        }
        let get = |key: &&[u8]| Request::new(redis::cmd("GET").arg(key).take(), None, self.slot_of(key));
        let replies = exchange(&self.0.routes, keys.iter().map(get).collect()).await;
        if replies.iter().any(Result::is_err) {
            mget_backoff.note_failure();
        }
        replies.into_iter().map(bytes).collect()
    }

    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        script: &'static Script,
        key: &[u8],
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let command = script.by_digest(&[key]).arg(arguments).take();
        parse(
            self.send(Request::new(command, Some(script), self.slot_of(key)))
                .await?,
        )
    }

    /// Runs a script that gives one number for each of its keys. Its arguments are the `common`
    /// ones, then each key's own.
    pub(crate) async fn run_each(
        &self,
        script: &'static Script,
        common: impl ToRedisArgs,
        calls: &[(&[u8], impl ToRedisArgs)],
    ) -> Vec<RedisResult<i64>> {
        // A script runs on one shard.
        let groups = calls.chunks(if self.kind() == Kind::Server {
            usize::MAX
        } else {
            1
        });
        let mut requests = Vec::with_capacity(groups.len());
        for group in groups.clone() {
            let keys: Vec<_> = group.iter().map(|(key, _)| *key).collect();
            let mut command = script.by_digest(&keys).arg(&common).take();
            group.iter().for_each(|(_, arguments)| _ = command.arg(arguments));
            requests.push(Request::new(command, Some(script), self.slot_of(keys[0])));
        }
        let replies = exchange(&self.0.routes, requests).await.into_iter().zip(groups);
        replies
            .flat_map(|(reply, group)| spread(reply, group.len()))
            .map(|reply| parse(reply?))
            .collect()
    }

    /// One command on one key. Gives its reply if that is a string.
    #[cfg(feature = "cli")]
    pub(crate) async fn call(
        &self,
        verb: &str,
        key: &[u8],
        arguments: &[&[u8]],
    ) -> RedisResult<Option<Vec<u8>>> {
        let command = redis::cmd(verb).arg(key).arg(arguments).take();
        match parse(self.send(Request::new(command, None, self.slot_of(key))).await?)? {
            Value::BulkString(bytes) => Ok(Some(bytes)),
            _ => Ok(None),
        }
    }

    async fn send(&self, request: Request) -> RedisResult<Value> {
        exchange(&self.0.routes, vec![request]).await.swap_remove(0)
    }
}
