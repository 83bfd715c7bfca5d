//! A list that is nearly always of one, and then needs no allocation.

use std::ops::Deref;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(super) enum OneOrMany<T> {
    One(T),
    Many(Arc<[T]>),
}

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}
