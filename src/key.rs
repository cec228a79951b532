//! What keys and values must be, and the names that they get in Redis.

use std::hash::Hash;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use smallvec::SmallVec;

use crate::error::{Error, Result};

/// The largest key, in bytes of JSON.
pub const MAX_KEY_BYTES: usize = 8 * 1024;

/// A cache's key: an integer, a string, a UUID, a tuple, or your own type with these derives.
///
/// Processes know a key by its JSON, so equal keys must serialize alike.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be a cache's key",
    note = "a key needs `#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]`",
    note = "it owns its data (`String`, not `&str`), and is `Send + Sync`",
    note = "a type from another crate, such as `Uuid`, may need that crate's `serde` feature"
)]
pub trait Key: Clone + Eq + Hash + Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<K: Clone + Eq + Hash + Serialize + DeserializeOwned + Send + Sync + 'static> Key for K {}

/// A cache's value: any serde type that threads can share.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be a cache's value",
    note = "a value needs `#[derive(Serialize, Deserialize)]`",
    note = "it owns its data (`String`, not `&str`), and is `Send + Sync`"
)]
pub trait Value: Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<V: Serialize + DeserializeOwned + Send + Sync + 'static> Value for V {}

/// A key as every process knows it: one line of JSON.
pub(crate) type Id = Bytes;

/// A key's JSON, which takes no allocation unless it is long.
pub(crate) type Json = SmallVec<[u8; 128]>;

#[inline]
pub(crate) fn json<K: Serialize>(key: &K) -> Result<Json> {
    let mut json = Json::new();
    serde_json::to_writer(&mut json, key)
        .map_err(|error| Error::Key(format!("it can't be written as JSON: {error}")))?;
    match json.len() {
        ..=MAX_KEY_BYTES => Ok(json),
        size => Err(Error::Key(format!(
            "it takes {size} bytes, and the limit is {MAX_KEY_BYTES}; use a digest of it"
        ))),
    }
}

/// Accepts `json` as the id of `key` only if it leads back there: two keys with one id would get
/// each other's rows, and miss their own invalidations.
pub(crate) fn verify<K: Key>(key: &K, json: &[u8]) -> Result<()> {
    if !json.contains(&b'\n') && decode(json).as_ref() == Some(key) {
        return Ok(());
    }
    Err(Error::Key(
        "it reads back as another key; serialize every field that `Eq` compares".into(),
    ))
}

pub(crate) fn encode<K: Key>(key: &K) -> Result<Id> {
    let json = json(key)?;
    verify(key, &json).map(|()| Id::copy_from_slice(&json))
}

pub(crate) fn decode<K: Key>(id: &[u8]) -> Option<K> {
    serde_json::from_slice(id).ok()
}

/// The Redis keys of one cache.
#[derive(Clone)]
pub(crate) struct Namespace {
    name: String,
    rows: String,
}

impl Namespace {
    pub fn new(name: &str) -> Result<Self> {
        let valid = (1..=200).contains(&name.len()) && !name.contains(['{', '}']);
        crate::error::require(valid, "name", "it must have 1 to 200 bytes, and no braces")?;
        // An empty hash tag makes shards go by the whole key, whatever braces the id holds.
        Ok(Self {
            name: name.into(),
            rows: format!("cofferdam:{name}:{{}}"),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn row(&self, id: &[u8]) -> Bytes {
        [self.rows.as_bytes(), id].concat().into()
    }

    pub fn id_of<'a>(&self, row: &'a [u8]) -> &'a [u8] {
        &row[self.rows.len()..]
    }

    /// Control keys share a hash tag, so they live and fail together.
    pub fn control(&self, part: &str) -> Bytes {
        format!("cofferdam:{{{}}}:{part}", self.name).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redis_keys_are_pinned() {
        let names = Namespace::new("users").unwrap();
        let id = encode(&(7, "a{b}\n".to_owned())).unwrap();
        assert_eq!(names.row(&id), r#"cofferdam:users:{}[7,"a{b}\n"]"#);
        assert_eq!(names.control("log"), "cofferdam:{users}:log");
    }

    #[test]
    fn a_key_that_shares_its_json_with_another_is_refused() {
        assert!(encode(&None::<Option<u8>>).is_ok());
        assert!(matches!(encode(&Some(None::<u8>)), Err(Error::Key(_))));
    }
}
