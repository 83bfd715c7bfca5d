//! Writes serde's data model as CBOR. Records and fingerprints outlive a release, so a change in
//! the output is a change of format.

use std::any::type_name;
use std::mem;
use std::ops::Range;

use serde::de::value::Error;
use serde::ser::{self, Error as _, Serialize, SerializeMap, Serializer};

use super::{
    ARRAY, BIG_NEGATIVE, BIG_UNSIGNED, BYTES, Depth, END, Encoded, F32, F64, FALSE, FORMAT_1_SOME,
    MAP, NEGATIVE, NONE, SOME, TEXT, TRUE, U8_ARRAY, UNIT, UNSIGNED,
};

type Written = Result<(), Error>;

/// A shorter sequence of `u8` would gain little as a byte string, and as an array it fits format 1.
const FEWEST_PACKED_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Result,
    Payload,
    Format1Payload,
}

pub(super) struct Encoder {
    out: Vec<u8>,
    limit: usize,
    /// The length of `out` at which the value has reached `limit`.
    end: usize,
    purpose: Purpose,
    depth: Depth,
    /// How many `Some`s are directly around the next item.
    somes: usize,
    /// Inside a byte string, where a `u8` is written as it is.
    packing: bool,
    fits_format_1: bool,
}

impl Encoder {
    pub(super) fn encode<T: Serialize + ?Sized>(
        value: &T,
        out: Vec<u8>,
        limit: usize,
        purpose: Purpose,
    ) -> Result<Encoded, String> {
        let mut encoder = Self {
            end: out.len().saturating_add(limit),
            out,
            limit,
            purpose,
            depth: Depth::default(),
            somes: 0,
            packing: false,
            fits_format_1: true,
        };
        let written = value.serialize(&mut encoder);
        written.map_err(|error| error.to_string())?;
        Ok(Encoded {
            bytes: encoder.out,
            fits_format_1: encoder.fits_format_1,
        })
    }

    #[inline]
    fn make_room(&mut self, bytes: usize) -> Written {
        if bytes > self.end - self.out.len() {
            return Err(self.too_large());
        }
        self.out.reserve(bytes);
        Ok(())
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Written {
        self.make_room(bytes.len())?;
        self.somes = 0;
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes `length` items of type `u8` as a byte string.
    fn pack(&mut self, items: impl Iterator<Item: Serialize>, length: usize) -> Written {
        self.fits_format_1 = false;
        self.write(U8_ARRAY)?;
        self.head(BYTES, length as u64)?;
        self.make_room(length)?;
        let end = self.out.len() + length;
        self.packing = true;
        for item in items {
            item.serialize(&mut *self)?;
        }
        self.packing = false;
        if self.out.len() != end {
            return Err(Error::custom("a sequence misreported its length"));
        }
        Ok(())
    }

    #[cold]
    fn too_large(&self) -> Error {
        Error::custom(format_args!(
            "it is larger than `max_result_size` ({} bytes)",
            self.limit
        ))
    }

    #[inline]
    fn marked(&mut self, first: u8, rest: &[u8]) -> Written {
        self.write(&[first])?;
        self.write(rest)
    }

    /// A major type with its number, in the shortest form.
    #[inline]
    fn head(&mut self, major: u8, number: u64) -> Written {
        let bytes = number.to_be_bytes();
        match number {
            0..24 => self.write(&[major | bytes[7]]),
            24..=0xff => self.write(&[major | 24, bytes[7]]),
            0x100..=0xffff => self.marked(major | 25, &bytes[6..]),
            0x1_0000..=0xffff_ffff => self.marked(major | 26, &bytes[4..]),
            _ => self.marked(major | 27, &bytes),
        }
    }

    fn wide_integer(&mut self, major: u8, big: u8, magnitude: u128) -> Written {
        match u64::try_from(magnitude) {
            Ok(small) => self.head(major, small),
            Err(_) => {
                self.write(&[big])?;
                self.serialize_bytes(&magnitude.to_be_bytes())
            }
        }
    }

    /// `None` or `()`: the only items that do not show by themselves that they are inside a `Some`.
    fn nothing(&mut self, item: u8) -> Written {
        for _ in 0..self.somes {
            self.fits_format_1 = false;
            self.write(match self.purpose {
                Purpose::Format1Payload => &[FORMAT_1_SOME],
                _ => SOME,
            })?;
        }
        self.write(&[item])
    }

    fn nested<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        self.depth.enter()?;
        value.serialize(&mut *self)?;
        self.depth.leave();
        Ok(())
    }

    fn open(&mut self, kind: u8) -> Written {
        self.depth.enter()?;
        self.write(&[kind])
    }

    fn close(&mut self) -> Written {
        self.depth.leave();
        self.write(&[END])
    }

    /// A variant with content is a map of one entry.
    fn open_variant(&mut self, variant: &str) -> Written {
        self.open(MAP)?;
        self.serialize_str(variant)
    }

    fn collection(&mut self, kind: u8, variant: Option<&str>) -> Result<Collection<'_>, Error> {
        if let Some(variant) = variant {
            self.open_variant(variant)?;
        }
        self.open(kind)?;
        Ok(Collection {
            encoder: self,
            in_variant: variant.is_some(),
            keys: Vec::new(),
        })
    }
}

/// Whether the named collection, or iterator, gives equal contents in different orders. Serde
/// presents a set as a sequence, so only its type tells.
fn is_unordered(collection: &str) -> bool {
    let path = collection.split('<').next().unwrap_or_default();
    (path.ends_with("HashSet") && !path.ends_with("LinkedHashSet"))
        || path.ends_with("::BinaryHeap")
        || path.contains("std::collections::hash::")
}

macro_rules! widen {
    ($($method:ident($narrow:ty) => $wide:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $narrow) -> Written {
            self.$wide(value.into())
        }
    )*};
}

impl<'a> Serializer for &'a mut Encoder {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Collection<'a>;
    type SerializeTuple = Collection<'a>;
    type SerializeTupleStruct = Collection<'a>;
    type SerializeTupleVariant = Collection<'a>;
    type SerializeMap = Collection<'a>;
    type SerializeStruct = Collection<'a>;
    type SerializeStructVariant = Collection<'a>;

    /// Serde reads whatever is in a tagged enum or a flattened struct as human-readable, so the
    /// compact form of a `Uuid` or an `IpAddr` would not come back from there.
    fn is_human_readable(&self) -> bool {
        true
    }

    widen! {
        serialize_u16(u16) => serialize_u64,
        serialize_u32(u32) => serialize_u64,
        serialize_i8(i8) => serialize_i64,
        serialize_i16(i16) => serialize_i64,
        serialize_i32(i32) => serialize_i64,
    }

    #[inline]
    fn serialize_u8(self, value: u8) -> Written {
        if self.packing {
            return self.write(&[value]);
        }
        self.serialize_u64(value.into())
    }

    #[inline]
    fn serialize_u64(self, value: u64) -> Written {
        self.head(UNSIGNED, value)
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Written {
        match u64::try_from(value) {
            Ok(value) => self.head(UNSIGNED, value),
            Err(_) => self.head(NEGATIVE, value.unsigned_abs() - 1),
        }
    }

    fn serialize_u128(self, value: u128) -> Written {
        self.wide_integer(UNSIGNED, BIG_UNSIGNED, value)
    }

    fn serialize_i128(self, value: i128) -> Written {
        match u128::try_from(value) {
            Ok(value) => self.serialize_u128(value),
            Err(_) => self.wide_integer(NEGATIVE, BIG_NEGATIVE, value.unsigned_abs() - 1),
        }
    }

    fn serialize_bool(self, value: bool) -> Written {
        self.write(&[if value { TRUE } else { FALSE }])
    }

    fn serialize_f32(self, value: f32) -> Written {
        self.marked(F32, &value.to_be_bytes())
    }

    fn serialize_f64(self, value: f64) -> Written {
        self.marked(F64, &value.to_be_bytes())
    }

    fn serialize_char(self, value: char) -> Written {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Written {
        self.head(TEXT, value.len() as u64)?;
        self.write(value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Written {
        self.head(BYTES, value.len() as u64)?;
        self.write(value)
    }

    fn serialize_none(self) -> Written {
        self.nothing(NONE)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.somes += 1;
        self.nested(value)
    }

    fn serialize_unit(self) -> Written {
        self.nothing(UNIT)
    }

    fn serialize_unit_struct(self, _: &str) -> Written {
        self.nothing(UNIT)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Written {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written {
        self.nested(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Written {
        self.open_variant(variant)?;
        value.serialize(&mut *self)?;
        self.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Collection<'a>, Error> {
        self.collection(ARRAY, None)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Written {
        let items = items.into_iter();
        if matches!(type_name::<I::Item>(), "&u8" | "u8")
            && self.purpose == Purpose::Result
            && let (length @ FEWEST_PACKED_BYTES.., Some(at_most)) = items.size_hint()
            && length == at_most
        {
            return self.pack(items, length);
        }
        let is_set = self.purpose == Purpose::Payload && is_unordered(type_name::<I>());
        let mut sequence = self.collection(ARRAY, None)?;
        for item in items {
            // A set is sorted as a map of keys alone.
            match is_set {
                true => sequence.serialize_key(&item)?,
                false => sequence.serialize_value(&item)?,
            }
        }
        sequence.encoder.fits_format_1 &= sequence.keys.len() < 2;
        sequence.finish()
    }

    fn serialize_tuple(self, _: usize) -> Result<Collection<'a>, Error> {
        self.collection(ARRAY, None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Collection<'a>, Error> {
        self.collection(ARRAY, None)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Collection<'a>, Error> {
        self.collection(ARRAY, Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Collection<'a>, Error> {
        self.collection(MAP, None)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Collection<'a>, Error> {
        self.collection(MAP, None)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Collection<'a>, Error> {
        self.collection(MAP, Some(variant))
    }
}

/// An open array or map.
pub(super) struct Collection<'a> {
    encoder: &'a mut Encoder,
    in_variant: bool,
    /// Where each key is in the output, if the entries are to be sorted.
    keys: Vec<Range<usize>>,
}

impl Collection<'_> {
    fn finish(mut self) -> Written {
        self.sort_entries();
        self.encoder.close()?;
        if self.in_variant {
            self.encoder.close()?;
        }
        Ok(())
    }

    fn sort_entries(&mut self) {
        let Some(start) = self.keys.first().map(|key| key.start) else {
            return;
        };
        let out = &mut self.encoder.out;
        // An entry ends where the next one starts.
        let mut next = out.len();
        let mut entries = Vec::with_capacity(self.keys.len());
        for key in self.keys.drain(..).rev() {
            let end = mem::replace(&mut next, key.start);
            entries.push((&out[key.clone()], &out[key.start..end]));
        }
        // Entries with equal keys keep their order, which may mean something.
        entries.reverse();
        entries.sort_by_key(|&(key, _)| key);
        let mut sorted = Vec::with_capacity(out.len() - start);
        for (_, entry) in entries {
            sorted.extend_from_slice(entry);
        }
        out[start..].copy_from_slice(&sorted);
    }
}

impl SerializeMap for Collection<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Written {
        let start = self.encoder.out.len();
        key.serialize(&mut *self.encoder)?;
        if self.encoder.purpose != Purpose::Result {
            self.keys.push(start..self.encoder.out.len());
        }
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        value.serialize(&mut *self.encoder)
    }

    /// A field's name comes as a bare `str`, even from a flattened struct, and a map's key never
    /// does. A map's entry counts even if it is `None`.
    #[inline]
    fn serialize_entry<K: Serialize + ?Sized, V: Serialize + ?Sized>(
        &mut self,
        key: &K,
        value: &V,
    ) -> Written {
        self.serialize_key(key)?;
        self.serialize_value(value)?;
        let encoder = &mut *self.encoder;
        if encoder.purpose == Purpose::Payload
            && type_name::<K>() == "str"
            && let Some(name) = self.keys.pop_if(|name| encoder.out[name.end..] == [NONE])
        {
            encoder.out.truncate(name.start);
            encoder.fits_format_1 = false;
        }
        Ok(())
    }

    fn end(self) -> Written {
        self.finish()
    }
}

/// Serde has a trait for each kind of collection. They differ only in whether items have names.
macro_rules! collections {
    ($($kind:ident::$method:ident($($name:ident)?) => $write:ident,)*) => {$(
        impl ser::$kind for Collection<'_> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($name: &'static str,)?
                value: &T,
            ) -> Written {
                self.$write($($name,)? value)
            }

            fn end(self) -> Written {
                self.finish()
            }
        }
    )*};
}

collections! {
    SerializeSeq::serialize_element() => serialize_value,
    SerializeTuple::serialize_element() => serialize_value,
    SerializeTupleStruct::serialize_field() => serialize_value,
    SerializeTupleVariant::serialize_field() => serialize_value,
    SerializeStruct::serialize_field(name) => serialize_entry,
    SerializeStructVariant::serialize_field(name) => serialize_entry,
}
