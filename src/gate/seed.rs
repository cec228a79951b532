//! The hash of a key, which every process must compute alike.

use std::{any::Any, hash::Hasher};

use siphasher::sip::SipHasher13;

/// SipHash's key. It is random, so nobody can compute false positives ahead.
#[derive(Clone, Copy, PartialEq)]
pub struct Seed(pub [u8; 16]);

impl Seed {
    /// Of a key's JSON.
    pub fn hash(&self, id: &[u8]) -> u64 {
        match str::from_utf8(id).ok().and_then(|text| text.parse().ok()) {
            Some(number) => self.hash_number(number),
            None => SipHasher13::new_with_key(&self.0).hash(id),
        }
    }

    /// The same, for the commonest keys, without writing their digits. That would take most of the time.
    #[inline]
    pub fn hash_integer(&self, key: &impl Any) -> Option<u64> {
        fn as_number<T: Any + Copy + TryInto<i64>>(key: &dyn Any) -> Option<i64> {
            (*key.downcast_ref::<T>()?).try_into().ok()
        }
        let number = as_number::<u64>(key)
            .or(as_number::<i64>(key))
            .or(as_number::<u32>(key))
            .or(as_number::<i32>(key));
        number.map(|number| self.hash_number(number))
    }

    #[inline]
    fn hash_number(&self, number: i64) -> u64 {
        let mut hasher = SipHasher13::new_with_key(&self.0);
        hasher.write(&number.to_le_bytes());
        hasher.finish()
    }
}
