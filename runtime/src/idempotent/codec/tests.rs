//! The values that must replay exactly, and the changes of type that must not replay at all.

use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet, VecDeque};
use std::ffi::CString;
use std::fmt::Debug;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::decode;

fn encode(value: &impl Serialize, limit: usize) -> Result<Vec<u8>, String> {
    super::encode(value, Vec::new(), limit).map(|encoded| encoded.bytes)
}

fn payload(value: &impl Serialize) -> Vec<u8> {
    super::encode_payload(value).unwrap().bytes
}

fn bytes(value: &impl Serialize) -> Vec<u8> {
    encode(value, usize::MAX).unwrap()
}

/// Compares `Debug` output, which unlike `==` sees NaN and the sign of zero.
#[track_caller]
fn replays<T: Serialize + DeserializeOwned + Debug>(value: T) {
    let replayed = decode::<T>(&bytes(&value));
    assert_eq!(format!("{replayed:?}"), format!("Ok({value:?})"));
}

/// Serde takes these through a buffer of its own, which is where formats go wrong.
#[track_caller]
fn replays_anywhere<T: Serialize + DeserializeOwned + Debug + Clone>(value: T) {
    #[derive(Serialize, Deserialize, Debug)]
    struct Field<T> {
        value: T,
    }
    #[derive(Serialize, Deserialize, Debug)]
    #[serde(untagged)]
    enum Untagged<T> {
        Other { other: u8 },
        Wanted { value: T },
    }
    #[derive(Serialize, Deserialize, Debug)]
    #[serde(tag = "type")]
    enum Internal<T> {
        Wanted { value: T },
    }
    #[derive(Serialize, Deserialize, Debug)]
    #[serde(tag = "type", content = "content")]
    enum Adjacent<T> {
        Wanted(T),
    }
    #[derive(Serialize, Deserialize, Debug)]
    struct Flattened<T> {
        id: u8,
        #[serde(flatten)]
        rest: Field<T>,
    }

    let copy = || value.clone();
    replays(copy());
    replays(Some(copy()));
    replays(vec![copy(), copy()]);
    replays(Untagged::Wanted { value: copy() });
    replays(Internal::Wanted { value: copy() });
    replays(Adjacent::Wanted(copy()));
    let rest = Field { value };
    replays(Flattened { id: 1, rest });
}

#[derive(Serialize, Deserialize, Debug, Clone)]
enum Shape {
    Unit,
    Newtype(Option<()>),
    Tuple(u8, String),
    Struct { side: f32 },
}

#[derive(Serialize, Deserialize, Debug, Clone)]
struct Marker;

#[derive(Serialize, Deserialize, Debug, Clone)]
struct Chain(Option<Box<Chain>>);

fn chain(links: usize) -> Chain {
    (0..links).fold(Chain(None), |rest, _| Chain(Some(Box::new(rest))))
}

#[test]
fn every_kind_of_nothing_stays_itself() {
    replays_anywhere(());
    replays_anywhere(Marker);
    replays_anywhere(None::<u8>);
    replays_anywhere(Some(()));
    replays_anywhere(Some(Marker));
    replays_anywhere(Some(None::<u8>));
    replays_anywhere(Some(Some(None::<u8>)));
    replays_anywhere(Some(Some(0)));
    replays_anywhere(Some(vec![None::<u8>]));
    replays_anywhere(Value::Null);
    replays_anywhere(Some(Value::Null));
    replays_anywhere((false, 0, String::new(), Vec::<u8>::new()));
    replays_anywhere(chain(3));
}

#[test]
fn numbers_replay_at_every_width() {
    for shift in 0..128 {
        let edge = 1_u128 << shift;
        replays((edge - 1, edge, i128::MIN >> shift, i128::MAX >> shift));
        replays((i128::MIN >> shift).saturating_sub(1));
    }
    replays(u128::MAX);
    replays_anywhere((23_u8, 24_u8, -24_i8, -25_i8, u64::MAX, i64::MIN));
    replays_anywhere((f64::NAN, f32::NAN, -0.0, f64::INFINITY, 0.1_f32, 5e-324));
}

#[test]
fn collections_enums_and_library_types_replay() {
    replays_anywhere(BTreeMap::from([((1, 'é'), true), ((2, '\0'), false)]));
    replays_anywhere(BTreeMap::from([(None, 1), (Some(7), 2)]));
    replays_anywhere(CString::new([0xff, 0xfe]).unwrap());
    replays_anywhere(json!({"a": [1, -2, 3.0, null, "x", {}], "b": {"c": []}}));
    replays_anywhere(Shape::Unit);
    replays_anywhere(Shape::Newtype(Some(())));
    replays_anywhere(Shape::Tuple(1, "one".into()));
    replays_anywhere(Shape::Struct { side: 1.5 });
    replays_anywhere(Err::<u8, ()>(()));
    replays_anywhere("::1".parse::<IpAddr>().unwrap());
    replays_anywhere(uuid::Uuid::from_u128(7));
    replays_anywhere((Duration::MAX, SystemTime::UNIX_EPOCH, 1..3));
    replays(RawValue::from_string("[1,  2]".into()).unwrap());
}

#[test]
fn serde_attributes_written_for_json_work() {
    // Writes a bare value, and reads it back as an option.
    fn bare<S: Serializer>(value: &Option<u8>, serializer: S) -> Result<S::Ok, S::Error> {
        match value {
            Some(value) => serializer.serialize_u8(*value),
            None => serializer.serialize_unit(),
        }
    }
    #[derive(Serialize, Deserialize, Debug, Clone)]
    #[serde(tag = "object", rename = "charge")]
    struct Charge {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
        #[serde(serialize_with = "bare")]
        code: Option<u8>,
    }
    for (note, code) in [(None, Some(1)), (Some(2), None)] {
        replays_anywhere(Charge { note, code });
    }
}

#[test]
fn a_changed_type_does_not_decode_as_something_else() {
    #[derive(Deserialize, Debug)]
    struct Receipt {
        #[serde(rename = "cents")]
        _cents: Option<u64>,
    }
    assert!(decode::<Receipt>(&bytes(&json!({"cents": 5}))).is_ok());
    assert!(decode::<Receipt>(&bytes(&json!({"amount": 5}))).is_err());
    assert!(decode::<Receipt>(&bytes(&[5])).is_err());
    assert!(decode::<f64>(&bytes(&5)).is_err());
    assert!(decode::<f32>(&bytes(&0.1_f64)).is_err());
    assert!(decode::<u8>(&bytes(&256)).is_err());
    assert!(decode::<u64>(&bytes(&-1)).is_err());
    assert!(decode::<bool>(&bytes(&1)).is_err());
    assert!(decode::<(u8, u8)>(&bytes(&(1, 2, 3))).is_err());
    assert!(decode::<Shape>(&bytes(&0)).is_err());
    assert!(decode::<()>(&bytes(&"text")).is_err());
}

#[test]
fn encoding_stops_at_the_limit() {
    struct Endless;
    impl Serialize for Endless {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(std::iter::repeat(1))
        }
    }
    assert!(encode(&Endless, 1000).unwrap_err().contains("1000 bytes"));
    assert_eq!(encode(&"abc", 4).unwrap(), b"\x63abc");
    assert!(encode(&"abc", 3).is_err());
}

#[test]
fn depth_is_an_error_and_not_a_stack_overflow() {
    replays(chain(127));
    replays((0..128).fold(json!(1), |inner, _| json!({ "a": inner })));
    assert!(encode(&chain(1000), usize::MAX).is_err());
    for opening in [super::ARRAY, super::MAP, super::FORMAT_1_SOME] {
        assert!(decode::<Value>(&vec![opening; 1 << 20]).is_err());
    }
    assert!(decode::<Value>(&b"\xbf\x61a".repeat(1 << 18)).is_err());
    assert!(decode::<Value>(&super::SOME.repeat(1 << 16)).is_err());
    // Recurses without reading a byte.
    assert!(decode::<Chain>(&bytes(&1)).is_err());
}

#[test]
fn damaged_bytes_never_panic_and_cut_ones_never_decode() {
    type Sample = (Value, Shape, i128, Option<()>, Vec<u8>);
    let json = json!({"a": [1, -300, 2.5, "é"]});
    let whole = bytes(&(
        json,
        Shape::Tuple(1, "x".into()),
        i128::MIN,
        Some(()),
        vec![9_u8; 32],
    ));
    assert!(decode::<Sample>(&whole).is_ok());
    assert!(decode::<Sample>(&[&whole[..], &[0]].concat()).is_err());
    for at in 0..whole.len() {
        assert!(decode::<Sample>(&whole[..at]).is_err());
        for byte in 0..=u8::MAX {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            let _ = decode::<Sample>(&damaged);
        }
    }
}

#[test]
fn sorting_hides_the_order_of_maps_and_nothing_else() {
    let nested = || -> HashMap<_, HashMap<_, _>> {
        let inner = |n| (0..n).map(|i| (i.to_string(), i)).collect();
        (0..30).map(|n| ((n, n), inner(n))).collect()
    };
    let sorted = payload(&nested());
    assert_eq!(sorted, payload(&nested()));
    assert_eq!(decode(&sorted), Ok(nested()));

    let different = [
        json!([1, 2]),
        json!([2, 1]),
        json!([[1], 2]),
        json!([[1, 2]]),
        json!(["ab", "c"]),
        json!(["a", "bc"]),
        json!(["a", 1]),
        json!({"a": 1}),
        json!({"a": 1, "b": 2}),
        json!({"a": 2, "b": 1}),
    ];
    for value in different {
        assert_eq!(decode(&payload(&value)), Ok(value));
    }
}

#[test]
fn a_sequence_of_bytes_takes_its_own_size_and_replays_anywhere() {
    let file: Vec<u8> = (0..=u8::MAX).cycle().take(10_000).collect();
    assert_eq!(bytes(&file).len(), 10_005);
    assert!(encode(&file, 10_005).is_ok() && encode(&file, 10_004).is_err());
    assert_eq!(decode(&bytes(&file)), Ok(json!(file)));
    for length in [0, 31, 32, 300] {
        replays_anywhere((file[..length].to_vec(), 200_u8));
        replays_anywhere(VecDeque::from(file[..length].to_vec()));
    }
    assert!(decode::<[u8; 32]>(&bytes(&vec![1_u8; 33])).is_err());
}

#[test]
fn equal_sets_are_one_payload() {
    let sets = || -> Vec<HashSet<_>> { vec![(0..50).map(|n| (n, n.to_string())).collect()] };
    assert_eq!(payload(&sets()), payload(&sets()));
    let heap = |items: [u8; 3]| payload(&BinaryHeap::from(items));
    assert_eq!(heap([3, 1, 2]), heap([3, 2, 1]));

    let [one, two] = [1, 2].map(|n| HashSet::from([n, 3]));
    assert_ne!(payload(&one), payload(&two));
    assert_ne!(payload(&vec![&one, &two]), payload(&vec![&two, &one]));
}

#[test]
fn a_field_that_is_none_is_no_part_of_a_payload() {
    #[derive(Serialize)]
    struct Order<T> {
        note: T,
        cents: u8,
    }
    #[derive(Serialize)]
    struct Flattened<T> {
        coupon: Option<u8>,
        #[serde(flatten)]
        order: Order<T>,
    }
    let before = payload(&json!({"cents": 5}));
    let order = |note: Option<Option<u8>>| Order { note, cents: 5 };
    assert_eq!(payload(&order(None)), before);
    let flattened = Flattened {
        coupon: None,
        order: order(None),
    };
    assert_eq!(payload(&flattened), before);

    // These say "clear it", or hold a place.
    assert_ne!(payload(&order(Some(None))), before);
    assert_ne!(payload(&json!({"cents": 5, "note": null})), before);
    assert_ne!(
        payload(&BTreeMap::from([("cents", Some(5)), ("note", None)])),
        before
    );
    assert_ne!(payload(&(None::<u8>, 1)), payload(&(1, None::<u8>)));
}

#[test]
fn the_order_of_a_set_that_keeps_one_counts() {
    struct LinkedHashSet([u8; 2]);
    impl<'a> IntoIterator for &'a LinkedHashSet {
        type Item = &'a u8;
        type IntoIter = std::slice::Iter<'a, u8>;

        fn into_iter(self) -> Self::IntoIter {
            self.0.iter()
        }
    }
    impl Serialize for LinkedHashSet {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(self)
        }
    }
    assert_ne!(
        payload(&LinkedHashSet([1, 2])),
        payload(&LinkedHashSet([2, 1]))
    );
}
