//! Protobuf through prost.

use std::marker::PhantomData;

use prost::Message;

use crate::{Context, Decode, Encode, Error, Result, primitives::stateless};

/// A prost message, with no schema or id before it. One with every field at its default is empty, and not a tombstone.
pub struct Protobuf<T>(PhantomData<fn() -> T>);

impl<T> Protobuf<T> {
    /// The codec.
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

stateless!(Protobuf);

impl<T: Message + 'static> Encode for Protobuf<T> {
    type Value = T;

    #[inline]
    fn encode(&self, _: Context<'_>, value: &T, out: &mut Vec<u8>) -> Result<()> {
        value.encode(out).map_err(Error::encode)
    }
}

impl<T: Message + Default + 'static> Decode for Protobuf<T> {
    type Value = T;

    #[inline]
    fn decode(&self, _: Context<'_>, bytes: &[u8]) -> Result<T> {
        T::decode(bytes).map_err(Error::decode)
    }
}
