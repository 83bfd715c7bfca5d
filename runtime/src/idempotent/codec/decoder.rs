//! Reads what the encoder wrote, and refuses what would come back as a different value.

use serde::de::value::{Error, MapAccessDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Unexpected,
    Visitor,
};
use serde::{Deserialize, forward_to_deserialize_any};

use super::{
    ARRAY, BIG_NEGATIVE, BIG_UNSIGNED, BYTES, Depth, END, F32, F64, FALSE, FORMAT_1_SOME,
    MAJOR_TYPE, MAP, NEGATIVE, NONE, SOME, TEXT, TRUE, U8_ARRAY, UNIT, UNSIGNED,
};

pub(super) struct Decoder<'de> {
    rest: &'de [u8],
    depth: Depth,
    /// The name of the struct that was opened last.
    struct_name: &'static str,
}

#[cold]
fn damaged() -> Error {
    Error::custom("the stored bytes are damaged")
}

impl<'de> Decoder<'de> {
    pub(super) fn decode<T: DeserializeOwned>(bytes: &'de [u8]) -> Result<T, Error> {
        let mut decoder = Self {
            rest: bytes,
            depth: Depth::default(),
            struct_name: "",
        };
        let value = T::deserialize(&mut decoder)?;
        if decoder.rest.is_empty() {
            Ok(value)
        } else {
            Err(damaged())
        }
    }

    #[inline]
    fn peek(&self) -> Result<u8, Error> {
        self.rest.first().copied().ok_or_else(damaged)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(damaged)?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// Takes the next bytes if they are `bytes`.
    #[inline]
    fn skip(&mut self, bytes: &[u8]) -> bool {
        let rest = self.rest.strip_prefix(bytes);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    /// The number in the head that starts with `first`.
    #[inline]
    fn number(&mut self, first: u8) -> Result<u64, Error> {
        Ok(match first & !MAJOR_TYPE {
            small @ 0..24 => small.into(),
            24 => u8::from_be_bytes(self.take()?).into(),
            25 => u16::from_be_bytes(self.take()?).into(),
            26 => u32::from_be_bytes(self.take()?).into(),
            27 => u64::from_be_bytes(self.take()?),
            _ => return Err(damaged()),
        })
    }

    fn big_number(&mut self) -> Result<u128, Error> {
        if !self.skip(&[BYTES | 16]) {
            return Err(damaged());
        }
        self.take().map(u128::from_be_bytes)
    }

    #[inline]
    fn bytes(&mut self, first: u8) -> Result<&'de [u8], Error> {
        let length = usize::try_from(self.number(first)?).map_err(|_| damaged())?;
        let (bytes, rest) = self.rest.split_at_checked(length).ok_or_else(damaged)?;
        self.rest = rest;
        Ok(bytes)
    }

    #[inline]
    fn text(&mut self, first: u8) -> Result<&'de str, Error> {
        str::from_utf8(self.bytes(first)?).map_err(|_| damaged())
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        self.depth.enter()?;
        let value = read(self)?;
        self.depth.leave();
        Ok(value)
    }

    /// Reads the items of an open array or map, all of which `read` must use.
    fn items<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let value = self.nested(read)?;
        if self.skip(&[END]) {
            Ok(value)
        } else {
            Err(Error::custom("it has more items than the type holds"))
        }
    }

    #[inline]
    fn next_item<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.peek()? == END {
            return Ok(None);
        }
        seed.deserialize(self).map(Some)
    }

    /// Reads a byte string as the sequence of `u8` that it was.
    fn packed<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Error> {
        let [first] = self.take()?;
        if first & MAJOR_TYPE != BYTES {
            return Err(damaged());
        }
        SeqDeserializer::new(self.bytes(first)?.iter().copied()).deserialize_any(visitor)
    }

    /// Serde would make a float from an integer, or a struct from a list, if we let it.
    fn only<V: Visitor<'de>>(&mut self, kinds: &[u8], visitor: V) -> Result<V::Value, Error> {
        if kinds.contains(&self.peek()?) {
            self.deserialize_any(visitor)
        } else {
            let found = Unexpected::Other("another kind of value");
            Err(Error::invalid_type(found, &visitor))
        }
    }
}

/// Visits `-1 - magnitude`.
fn visit_negative<'de, V: Visitor<'de>>(magnitude: u128, visitor: V) -> Result<V::Value, Error> {
    let value = -1 - i128::try_from(magnitude).map_err(|_| damaged())?;
    match i64::try_from(value) {
        Ok(value) => visitor.visit_i64(value),
        Err(_) => visitor.visit_i128(value),
    }
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Error;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let [first] = self.take()?;
        match (first & MAJOR_TYPE, first) {
            (UNSIGNED, _) => visitor.visit_u64(self.number(first)?),
            (NEGATIVE, _) => visit_negative(self.number(first)?.into(), visitor),
            (BYTES, _) => visitor.visit_borrowed_bytes(self.bytes(first)?),
            (TEXT, _) => visitor.visit_borrowed_str(self.text(first)?),
            (_, ARRAY) => self.items(|items| visitor.visit_seq(items)),
            (_, MAP) => self.items(|entries| visitor.visit_map(entries)),
            (_, BIG_UNSIGNED) => visitor.visit_u128(self.big_number()?),
            (_, BIG_NEGATIVE) => visit_negative(self.big_number()?, visitor),
            (_, FALSE | TRUE) => visitor.visit_bool(first == TRUE),
            (_, F32) => visitor.visit_f32(f32::from_be_bytes(self.take()?)),
            (_, F64) => visitor.visit_f64(f64::from_be_bytes(self.take()?)),
            (_, UNIT) => visitor.visit_unit(),
            (_, NONE) => visitor.visit_none(),
            _ if first == FORMAT_1_SOME || (first == SOME[0] && self.skip(&SOME[1..])) => {
                self.nested(|content| visitor.visit_some(content))
            }
            _ if first == U8_ARRAY[0] && self.skip(&U8_ARRAY[1..]) => self.packed(visitor),
            _ => Err(damaged()),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.only(&[F32], visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.only(&[F32, F64], visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.peek()? {
            NONE | FORMAT_1_SOME | UNIT => self.deserialize_any(visitor),
            _ if self.rest.starts_with(SOME) => self.deserialize_any(visitor),
            _ => self.nested(|content| visitor.visit_some(content)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        // `RawValue` writes itself as a struct, and asks for it back as a newtype.
        if name == "$serde_json::private::RawValue" {
            return self.deserialize_any(visitor);
        }
        self.nested(|content| visitor.visit_newtype_struct(content))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.struct_name = name;
        self.only(&[MAP], visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.skip(&[MAP]) {
            self.items(|entry| visitor.visit_enum(MapAccessDeserializer::new(entry)))
        } else {
            visitor.visit_enum(StrDeserializer::new(<&str>::deserialize(self)?))
        }
    }

    /// To skip a field is to replay another value: an optional field that was renamed would come
    /// back as `None`. Only the struct's own name may go, which `#[serde(tag)]` adds as a field.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let [first] = self.take()?;
        if first & MAJOR_TYPE == TEXT && self.text(first)? == self.struct_name {
            return visitor.visit_unit();
        }
        Err(Error::custom("it has a field that the type does not read"))
    }
}

impl<'de> SeqAccess<'de> for Decoder<'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.next_item(seed)
    }
}

impl<'de> MapAccess<'de> for Decoder<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.next_item(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }
}
