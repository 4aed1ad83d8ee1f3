//! One declaration for a message's JSON and Protobuf forms.

/// Declares structs whose fields read `NUMBER name: KIND`.
///
/// A kind is a scalar, `str`, `raw` (a [`Payload`](super::Payload)), a message, `[KIND]` or
/// `[bytes]` for a list, `{KIND}` for a map with string keys, or `(str)` for a string that differs
/// from an absent one when it is empty. In JSON a zero value is left out, unless the field ends in
/// `= always`.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($fields:tt)* })*) => {
        $(messages!(@next [$(#[$doc])* $name] [] $($fields)*);)*
    };

    (@next [$(#[$doc:meta])* $name:ident] [$($done:tt)*]) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $name { $($done)* }
    };
    (@next $head:tt $done:tt $(#[$doc:meta])* $tag:literal $field:ident: $kind:tt, $($rest:tt)*) => {
        messages!(@kind $kind $tag ($head $done $field [
            $(#[$doc])* #[serde(skip_serializing_if = "crate::protocol::is_default")]
        ] $($rest)*));
    };
    (@next $head:tt $done:tt $tag:literal $field:ident: $kind:tt = always, $($rest:tt)*) => {
        messages!(@kind $kind $tag ($head $done $field [] $($rest)*));
    };

    (@kind raw $tag:tt ($head:tt [$($done:tt)*] $field:ident [$($attributes:tt)*] $($rest:tt)*)) => {
        messages!(@next $head [
            $($done)* $($attributes)*
            #[prost(bytes = "bytes", tag = $tag)]
            #[serde(with = "crate::protocol::payload")]
            pub $field: bytes::Bytes,
        ] $($rest)*);
    };
    (@kind str $tag:tt $state:tt) => { messages!(@add (string, tag = $tag) (String) $state); };
    (@kind (str) $tag:tt $state:tt) => {
        messages!(@add (string, optional, tag = $tag) (Option<String>) $state);
    };
    (@kind bool $tag:tt $state:tt) => { messages!(@add (bool, tag = $tag) (bool) $state); };
    (@kind u32 $tag:tt $state:tt) => { messages!(@add (uint32, tag = $tag) (u32) $state); };
    (@kind u64 $tag:tt $state:tt) => { messages!(@add (uint64, tag = $tag) (u64) $state); };
    (@kind i32 $tag:tt $state:tt) => { messages!(@add (int32, tag = $tag) (i32) $state); };
    (@kind i64 $tag:tt $state:tt) => { messages!(@add (int64, tag = $tag) (i64) $state); };
    (@kind [str] $tag:tt $state:tt) => {
        messages!(@add (string, repeated, tag = $tag) (Vec<String>) $state);
    };
    (@kind [u64] $tag:tt $state:tt) => {
        messages!(@add (uint64, repeated, tag = $tag) (Vec<u64>) $state);
    };
    (@kind [bytes] $tag:tt $state:tt) => {
        messages!(@add (bytes = "vec", repeated, tag = $tag) (Vec<Vec<u8>>) $state);
    };
    (@kind [$item:ident] $tag:tt $state:tt) => {
        messages!(@add (message, repeated, tag = $tag) (Vec<$item>) $state);
    };
    (@kind {str} $tag:tt $state:tt) => {
        messages!(@add (btree_map = "string, string", tag = $tag)
            (std::collections::BTreeMap<String, String>) $state);
    };
    (@kind {$item:ident} $tag:tt $state:tt) => {
        messages!(@add (btree_map = "string, message", tag = $tag)
            (std::collections::BTreeMap<String, $item>) $state);
    };
    (@kind $message:ident $tag:tt $state:tt) => {
        messages!(@add (message, optional, boxed, tag = $tag) (Option<Box<$message>>) $state);
    };

    (@add $prost:tt ($($type:tt)*)
        ($head:tt [$($done:tt)*] $field:ident [$($attributes:tt)*] $($rest:tt)*)
    ) => {
        messages!(@next $head [
            $($done)* $($attributes)*
            #[prost $prost]
            #[serde(deserialize_with = "crate::protocol::nullable")]
            pub $field: $($type)*,
        ] $($rest)*);
    };
}
pub(crate) use messages;
