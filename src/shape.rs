//! The shape of a value: a hash of its field names, its variants and the types of its leaves.
//!
//! An entry carries the shape that its writer saw. A build whose types have other fields finds another
//! shape in what it decodes, also where serde has filled in a default or dropped a field in silence.
//!
//! It is found by serializing, since serde hides the fields of `flatten`, `untagged` and `tag` types
//! from a deserializer. The hash is a stored format.

use std::fmt::{Display, Error};

use serde::{Serialize, Serializer, ser};

pub(crate) type Shape = u64;

/// `None` if the value can't be serialized.
pub(crate) fn of(value: &impl Serialize) -> Option<Shape> {
    value.serialize(Place::Value).ok()
}

/// FNV-1a, which the compiler works out ahead for a constant name.
#[inline]
fn hash(name: &str) -> Shape {
    name.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// The shape of `inner` under a label, such as a field's name.
#[inline]
fn labelled(label: Shape, inner: Shape) -> Shape {
    (label ^ inner.rotate_left(29))
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(32)
}

/// Where the thing being serialized stands. A map's key may be the name of a flattened field, so its
/// text counts.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Value,
    Key,
}

/// A struct, a map or a sequence. Its parts are added up, since a hash map has no fixed order.
struct Parts {
    label: Shape,
    sum: Shape,
    key: Shape,
}

impl Parts {
    #[inline]
    fn named(name: &str) -> Result<Self, Error> {
        Ok(Self {
            label: hash(name),
            sum: 0,
            key: 0,
        })
    }

    #[inline]
    fn add(&mut self, label: Shape, part: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.sum = self
            .sum
            .wrapping_add(labelled(label, part.serialize(Place::Value)?));
        Ok(())
    }
}

macro_rules! leaves {
    ($($method:ident($type:ty) $name:literal,)*) => {
        $(#[inline]
        fn $method(self, _: $type) -> Result<Shape, Error> {
            Ok(hash($name))
        })*
    };
}

impl Serializer for Place {
    type Ok = Shape;
    type Error = Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    // A wider integer holds the same number, but a wider float would have had more digits.
    leaves! {
        serialize_i8(i8) "integer", serialize_i16(i16) "integer", serialize_i32(i32) "integer",
        serialize_i64(i64) "integer", serialize_i128(i128) "integer",
        serialize_u8(u8) "integer", serialize_u16(u16) "integer", serialize_u32(u32) "integer",
        serialize_u64(u64) "integer", serialize_u128(u128) "integer",
        serialize_f32(f32) "f32", serialize_f64(f64) "f64",
        serialize_bool(bool) "bool", serialize_char(char) "text", serialize_bytes(&[u8]) "bytes",
        serialize_unit_struct(&'static str) "unit",
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result<Shape, Error> {
        Ok(if self == Self::Key {
            hash(text)
        } else {
            hash("text")
        })
    }

    fn collect_str<T: Display + ?Sized>(self, text: &T) -> Result<Shape, Error> {
        Ok(if self == Self::Key {
            hash(&text.to_string())
        } else {
            hash("text")
        })
    }

    #[inline]
    fn serialize_unit(self) -> Result<Shape, Error> {
        Ok(hash("unit"))
    }

    #[inline]
    fn serialize_none(self) -> Result<Shape, Error> {
        Ok(hash("none"))
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, inner: &T) -> Result<Shape, Error> {
        Ok(labelled(hash("some"), inner.serialize(self)?))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, inner: &T) -> Result<Shape, Error> {
        inner.serialize(self)
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<Shape, Error> {
        Ok(hash(variant))
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        inner: &T,
    ) -> Result<Shape, Error> {
        Ok(labelled(hash(variant), inner.serialize(self)?))
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Parts, Error> {
        Parts::named("sequence")
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Parts, Error> {
        Parts::named("sequence")
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Parts, Error> {
        Parts::named("sequence")
    }

    #[inline]
    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Parts, Error> {
        Parts::named(variant)
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Parts, Error> {
        Parts::named("map")
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Parts, Error> {
        Parts::named("map")
    }

    #[inline]
    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Parts, Error> {
        Parts::named(variant)
    }
}

/// Implements serde's traits for compound values, given the methods in which they differ.
macro_rules! compound {
    ($($trait:ident),+ => $methods:tt) => {
        $(compound!(@one $trait $methods);)+
    };
    (@one $trait:ident { $($methods:tt)* }) => {
        impl ser::$trait for Parts {
            type Ok = Shape;
            type Error = Error;

            $($methods)*

            #[inline]
            fn end(self) -> Result<Shape, Error> {
                Ok(labelled(self.label, self.sum))
            }
        }
    };
}

compound!(SerializeSeq, SerializeTuple => {
    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, element: &T) -> Result<(), Error> {
        self.add(0, element)
    }
});

compound!(SerializeTupleStruct, SerializeTupleVariant => {
    #[inline]
    fn serialize_field<T: Serialize + ?Sized>(&mut self, field: &T) -> Result<(), Error> {
        self.add(0, field)
    }
});

compound!(SerializeStruct, SerializeStructVariant => {
    #[inline]
    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, field: &T) -> Result<(), Error> {
        self.add(hash(name), field)
    }

    /// A field that `skip_serializing_if` leaves out is still one of the struct's.
    #[inline]
    fn skip_field(&mut self, name: &str) -> Result<(), Error> {
        self.add(hash(name), &())
    }
});

compound!(SerializeMap => {
    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.key = key.serialize(Place::Key)?;
        Ok(())
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.add(self.key, value)
    }
});

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_hash_is_pinned() {
        #[derive(Serialize)]
        enum Role {
            Guest,
            Member(u8),
            Pair(char, f32),
            Admin { since: f64 },
        }
        #[derive(Serialize)]
        struct User {
            roles: Vec<Role>,
            #[serde(skip_serializing_if = "Option::is_none")]
            banned: Option<bool>,
            notes: BTreeMap<&'static str, (Option<bool>, Option<&'static str>, ())>,
        }
        let roles = vec![
            Role::Guest,
            Role::Member(1),
            Role::Pair('a', 1.0),
            Role::Admin { since: 1.0 },
        ];
        let user = User {
            roles,
            banned: None,
            notes: [("a", (None, Some("b"), ()))].into(),
        };
        assert_eq!(of(&user), Some(8_177_204_008_672_899_596));
    }
}
