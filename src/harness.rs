//! For the harness: plain commands on any deployment, and removing a cache from Redis without a
//! trace. Proxies carry no SCAN.

use bytes::Bytes;

use crate::{Key, Redis, batcher, error::Result, gate, key, key::Namespace, l2::L2};

impl Redis {
    /// Sends one command, such as GET, for a row's key in the namespace `name`.
    #[doc(hidden)]
    pub async fn plain<K: Key>(
        &self,
        verb: &str,
        name: &str,
        key: &K,
        arguments: &[&[u8]],
    ) -> Result<Option<Vec<u8>>> {
        Ok(self.call(verb, &Namespace::new(name)?.row(&key::encode(key)?), arguments).await?)
    }

    /// Deletes these rows of the closed cache `name`, and its control keys.
    #[doc(hidden)]
    pub async fn erase<K: Key>(&self, name: &str, keys: impl IntoIterator<Item = K>) -> Result<()> {
        let (names, l2) = (Namespace::new(name)?, L2::new(self.clone(), 0));
        let delete = async |keys: &[Bytes]| -> Result<i64> {
            let keys: Vec<_> = keys.iter().map(|key| (&key[..], None)).collect();
            Ok(l2.delete(&keys).await.into_iter().sum::<Result<i64, _>>()?)
        };
        let rows = keys.into_iter().filter_map(|key| Some(names.row(&key::encode(&key).ok()?)));
        let all: Vec<_> = rows
            .chain(["log", "followers", "gate", "rate", "budget"].map(|part| names.control(part)))
            .collect();
        for keys in all.chunks(batcher::FULL) {
            delete(keys).await?;
        }
        let mut chunk = 0;
        while delete(&[gate::chunk_key(&names, chunk)]).await? > 0 {
            chunk += 1;
        }
        Ok(())
    }
}
