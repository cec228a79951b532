//! What the `cofferdam` program needs of Redis beyond a cache, on any deployment.
//!
//! It is public because that program is a crate of its own, and it changes whenever the program does.

use bytes::Bytes;

use crate::{Key, Redis, batcher, error::Result, gate, key, key::Namespace, l2::L2};

/// Sends one command, such as GET, for the Redis key that the cache `name` would give this row. Gives the
/// reply if that is a string. The program builds its hand-written baseline from this.
pub async fn command<K: Key>(
    redis: &Redis,
    verb: &str,
    name: &str,
    key: &K,
    arguments: &[&[u8]],
) -> Result<Option<Vec<u8>>> {
    Ok(redis
        .call(verb, &Namespace::new(name)?.row(&key::encode(key)?), arguments)
        .await?)
}

/// Deletes these rows of the closed cache `name`, and its other keys. The rows must be listed, since a
/// proxy carries no SCAN.
pub async fn erase<K: Key>(redis: &Redis, name: &str, keys: impl IntoIterator<Item = K>) -> Result<()> {
    let (names, l2) = (Namespace::new(name)?, L2::new(redis.clone(), 0));
    let delete = async |keys: &[Bytes]| -> Result<i64> {
        let keys: Vec<_> = keys.iter().map(|key| (&key[..], None)).collect();
        Ok(l2.delete(&keys).await.into_iter().sum::<Result<i64, _>>()?)
    };
    let rows = keys
        .into_iter()
        .filter_map(|key| Some(names.row(&key::encode(&key).ok()?)));
    let others = ["log", "followers", "gate", "rate", "budget"].map(|part| names.control(part));
    for keys in Vec::from_iter(rows.chain(others)).chunks(batcher::FULL) {
        delete(keys).await?;
    }
    let mut chunk = 0;
    while delete(&[gate::chunk_key(&names, chunk)]).await? > 0 {
        chunk += 1;
    }
    Ok(())
}
