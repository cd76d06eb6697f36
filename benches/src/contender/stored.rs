//! The owned forms of keys and values.

use std::{hint::black_box, sync::Arc};

/// An owned key. It holds the benchmarks' keys inline, which spares an allocation and a cache miss.
pub type Key = smallvec::SmallVec<[u8; crate::entry::KEY_LEN]>;

/// An owned value.
pub trait Value: Send + Sync + 'static {
    /// A value that holds a copy of `bytes`.
    fn copy_from(bytes: &[u8]) -> Self;

    /// The bytes that it holds.
    fn bytes(&self) -> &[u8];
}

/// What a service might cache: a struct with a field on the heap.
#[derive(Debug)]
pub struct Object {
    /// The value's bytes.
    pub body: Vec<u8>,
}

/// Reads the first and last bytes of a value, and returns its length.
#[inline]
pub fn touch(value: &[u8]) -> usize {
    if let [first, .., last] = value {
        black_box(first ^ last);
    }
    value.len()
}

macro_rules! impl_value {
    ($type:ty, |$bytes:ident| $copy:expr, |$value:ident| $borrow:expr) => {
        impl Value for $type {
            #[inline]
            fn copy_from($bytes: &[u8]) -> Self {
                $copy
            }

            #[inline]
            fn bytes(&self) -> &[u8] {
                let $value = self;
                $borrow
            }
        }
    };
}

impl_value!(Box<[u8]>, |bytes| bytes.into(), |value| value);
impl_value!(Arc<[u8]>, |bytes| bytes.into(), |value| value);
impl_value!(Object, |bytes| Object { body: bytes.to_vec() }, |object| &object.body);
impl_value!(Arc<Object>, |bytes| Arc::new(Object::copy_from(bytes)), |object| &object.body);
