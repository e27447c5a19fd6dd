//! The macro that derives both directions of a message from one declaration.

/// Declares structs that implement [`Wire`](crate::wire::Wire) and `Default`.
///
/// A field is `name: Type [versions, null versions, tag number] = default`, where all after the type is optional.
/// Outside its versions a field is not written, and reads as its default. Outside its `null` versions, `None` is
/// written as empty. Declare tagged fields in ascending order; one that has its default is left out.
///
/// ```
/// ottla_protocol::messages! {
///     pub struct Lease {
///         holder: Option<String> [0.., null 2..],
///         epoch: i32 [1..] = -1,
///         renewals: i64 [3.., tag 0],
///     }
/// }
///
/// let bytes = ottla_protocol::wire::encode_versioned(&Lease::default(), 1, false).unwrap();
/// assert_eq!(bytes[..], [0, 1, 0, 0, 0xff, 0xff, 0xff, 0xff]);
/// ```
#[macro_export]
macro_rules! messages {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[$field_meta:meta])*
            $field:ident: $type:ty $([$versions:expr $(, null $null:expr)? $(, tag $tag:literal)?])? $(= $default:expr)?
        ),* $(,)?}
    )*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq)]
        #[allow(missing_docs)]
        $visibility struct $name {
            $($(#[$field_meta])* $visibility $field: $type,)*
        }

        #[allow(clippy::derivable_impls)]
        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::first_of!($($default,)? Default::default()),)* }
            }
        }

        #[allow(unused_mut, unused_variables)]
        impl $crate::wire::Wire for $name {
            fn encode(&self, writer: &mut $crate::wire::Writer) {
                let version = writer.version();
                let mut tag_count = 0;
                $(
                    let tag: Option<u32> = $crate::first_of!($($(Some($tag),)?)? None);
                    let present = $crate::first_of!($(($versions).contains(&version),)? true);
                    let nullable = $crate::first_of!($($(($null).contains(&version),)?)? true);
                    // The tag to write this field under, after the untagged ones.
                    let $field = tag.filter(|_| {
                        let default: $type = $crate::first_of!($($default,)? Default::default());
                        present && writer.is_flexible() && self.$field != default
                    });
                    tag_count += u32::from($field.is_some());
                    match (present && tag.is_none(), nullable) {
                        (true, true) => $crate::wire::Wire::encode(&self.$field, writer),
                        (true, false) => $crate::wire::Wire::encode_non_null(&self.$field, writer),
                        (false, _) => {}
                    }
                )*
                writer.put_tag_count(tag_count);
                $(if let Some(tag) = $field {
                    writer.put_tagged(tag, &self.$field);
                })*
            }

            fn read(reader: &mut $crate::wire::Reader) -> Self {
                let version = reader.version();
                let mut message = Self {$(
                    $field: if $crate::first_of!($($({ let _ = $tag; false },)? ($versions).contains(&version),)? true) {
                        reader.field(&concat!(stringify!($name), ".", stringify!($field)))
                    } else {
                        $crate::first_of!($($default,)? Default::default())
                    },
                )*};
                if !reader.skip_empty_tags() {
                    reader.tagged_fields(&stringify!($name), &mut |tag, reader| {$($(
                        let wanted: Option<u32> = $crate::first_of!($(Some($tag),)? None);
                        if wanted == Some(tag) && ($versions).contains(&version) {
                            message.$field = $crate::wire::Wire::read(reader);
                        }
                    )?)*});
                }
                message
            }
        }

        $crate::derive_sample!($name { $($field $([$versions])?)* });
    )*};
}

/// Expands to its first argument, which gives an optional macro fragment a fallback.
#[doc(hidden)]
#[macro_export]
macro_rules! first_of {
    ($first:expr $(, $rest:expr)*) => {
        $first
    };
}

/// Only this crate's own tests fill messages with random values.
#[cfg(not(test))]
#[doc(hidden)]
#[macro_export]
macro_rules! derive_sample {
    ($($ignored:tt)*) => {};
}
