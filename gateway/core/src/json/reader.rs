//! Reading the JSON that backends write, however their language spells its members.
//!
//! `ExpireAt`, `expireAt` and `expire_at` are one name. `null` is an empty text or object, and so is
//! `[]` an empty object, since PHP cannot tell the two apart. An error names its member.
//!
//! The reader also notes the names that it does not know, so that a caller can refuse to act on half
//! of a request. It counts list and map items, since those and not bytes are what a request costs in
//! memory.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::{fmt, iter};

use compact_str::CompactString;
use serde::de::value::{MapDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

/// Reads the parts of one request or answer.
#[derive(Default)]
pub struct Reader {
    items: Cell<usize>,
    /// Of the members of the object that was read last, those that we do not know and that are not
    /// null: the first, and how many there are.
    unknown: RefCell<Option<(CompactString, usize)>>,
    /// The members that the last error was inside, the outermost first.
    failed_path: RefCell<Vec<&'static str>>,
    takes_only_exact_names: bool,
}

impl Reader {
    /// For a format that fixes the spelling of its names, as a token's does.
    pub fn with_exact_names() -> Self {
        Self { takes_only_exact_names: true, ..Self::default() }
    }

    /// Reads one JSON object, and passes over the members that `T` does not have.
    pub fn read<'a, T: Deserialize<'a>>(&self, json: &'a [u8]) -> serde_json::Result<T> {
        self.unknown.take();
        self.failed_path.take();
        let inside_list = json.trim_ascii().strip_prefix(b"[").map(<[u8]>::trim_ascii);
        let json = if inside_list == Some(b"]") { b"{}" } else { super::object(json)? };
        let mut parser = serde_json::Deserializer::from_slice(json);
        let name_member = |error| match self.failed_member() {
            Some(member) => Error::custom(format!("{member}: {error}")),
            None => error,
        };
        let top = Tolerant { inner: &mut parser, reader: self, is_top: true };
        let value = T::deserialize(top).map_err(name_member)?;
        parser.end().map(|()| value)
    }

    /// Where the last read failed, as in `disconnect.code`. Unlike the error, this holds nothing but
    /// our own names, so it can be logged whatever the JSON held.
    pub fn failed_member(&self) -> Option<String> {
        Some(self.failed_path.borrow().join(".")).filter(|path| !path.is_empty())
    }

    /// Fails if the object that was read last had a member that we do not know.
    pub fn refuse_unknown(&self) -> serde_json::Result<()> {
        self.unknown.take().map_or(Ok(()), |(name, _)| Err(unknown_member(&name)))
    }

    /// Fails if the object has members and we know none of them, not counting null ones. An answer
    /// that we cannot read must not be taken for `{}`, which means consent.
    pub fn read_if_known<'a, T: Deserialize<'a>>(&self, json: &'a [u8]) -> serde_json::Result<T> {
        let value = self.read(json)?;
        let Some((name, unknown)) = self.unknown.take() else { return Ok(value) };
        let members: BTreeMap<CompactString, Option<IgnoredAny>> = self.read(json)?;
        match members.values().flatten().count() > unknown {
            true => Ok(value),
            false => Err(unknown_member(&name)),
        }
    }

    fn wrap<T>(&self, inner: T) -> Tolerant<'_, T> {
        Tolerant { inner, reader: self, is_top: false }
    }

    /// How many list and map items have been read so far.
    pub fn items(&self) -> usize {
        self.items.get()
    }

    pub fn count_item<E: Error>(&self) -> Result<(), E> {
        self.items.set(self.items() + 1);
        match self.items() <= ITEMS_MAX {
            true => Ok(()),
            false => Err(E::custom(format!("over {ITEMS_MAX} commands, channels and tags in all"))),
        }
    }
}

/// Whether `written` is a way to write `name`, which is in lower case.
pub fn is_spelling_of(written: &str, name: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
    }
    letters(written).eq(letters(name))
}

fn unknown_member(name: &str) -> serde_json::Error {
    Error::custom(format!("unknown member {:?}", name.chars().take(64).collect::<String>()))
}

/// Wraps each of serde's parts, so that it reaches the objects at every depth.
struct Tolerant<'r, T> {
    inner: T,
    reader: &'r Reader,
    is_top: bool,
}

/// The next item of a list or a map, if there is one.
type Next<T, E> = Result<Option<T>, E>;

macro_rules! forward {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($name,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Tolerant<'_, D> {
    type Error = D::Error;

    forward! {
        deserialize_any() deserialize_ignored_any() deserialize_bool()
        deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct identifier
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_option(Text(visitor))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_option(self.reader.wrap(visitor))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_seq(self.reader.wrap(visitor))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_any(Object(self.reader.wrap(visitor)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let Self { inner, reader, is_top } = self;
        let tolerant = Tolerant { inner: visitor, reader, is_top };
        inner.deserialize_any(Object(Members { tolerant, names, current: "" }))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Tolerant<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.reader.wrap(parser))
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Tolerant<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, parser: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.reader.wrap(parser))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.reader.wrap(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(self.reader.wrap(map))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Tolerant<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Next<S::Value, A::Error> {
        let item = self.inner.next_element_seed(self.reader.wrap(seed))?;
        item.map(|item| self.reader.count_item().map(|()| item)).transpose()
    }
}

/// A map's keys are data, and stay as they are written.
impl<'de, A: MapAccess<'de>> MapAccess<'de> for Tolerant<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Next<S::Value, A::Error> {
        self.inner.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.reader.count_item()?;
        self.inner.next_value_seed(self.reader.wrap(seed))
    }
}

/// The members of a struct, under the `names` that it knows them by.
struct Members<'r, T> {
    tolerant: Tolerant<'r, T>,
    names: &'static [&'static str],
    /// The one whose value comes next.
    current: &'static str,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Members<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.tolerant.expecting(formatter)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        let Self { tolerant: Tolerant { inner, reader, is_top }, names, current } = self;
        let tolerant = Tolerant { inner: map, reader, is_top };
        inner.visit_map(Members { tolerant, names, current })
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Members<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Next<S::Value, A::Error> {
        let Tolerant { inner, reader, is_top } = &mut self.tolerant;
        while let Some(written) = inner.next_key::<CompactString>()? {
            let find =
                |fits: fn(&str, &str) -> bool| self.names.iter().find(|it| fits(&written, it));
            let respelt = || (!reader.takes_only_exact_names).then(|| find(is_spelling_of))?;
            if let Some(name) = find(str::eq).or_else(respelt) {
                self.current = name;
                return seed.deserialize(StrDeserializer::new(name)).map(Some);
            }
            if inner.next_value::<Option<IgnoredAny>>()?.is_some() && *is_top {
                reader.unknown.borrow_mut().get_or_insert((written, 0)).1 += 1;
            }
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let Tolerant { inner, reader, .. } = &mut self.tolerant;
        let value = inner.next_value_seed(reader.wrap(seed));
        value.inspect_err(|_| reader.failed_path.borrow_mut().insert(0, self.current))
    }
}

/// A text, or `null` for an empty one.
struct Text<V>(V);

impl<'de, V: Visitor<'de>> Visitor<'de> for Text<V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.expecting(formatter)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.0.visit_borrowed_str("")
    }

    fn visit_some<D: Deserializer<'de>>(self, parser: D) -> Result<V::Value, D::Error> {
        parser.deserialize_str(self.0)
    }
}

/// An object, or `null` or `[]` for an empty one.
struct Object<V>(V);

impl<'de, V: Visitor<'de>> Visitor<'de> for Object<V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(map)
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.0.visit_map(MapDeserializer::new(iter::empty::<((), ())>()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<V::Value, A::Error> {
        match list.next_element::<IgnoredAny>()? {
            None => self.visit_unit(),
            Some(_) => Err(Error::invalid_type(Unexpected::Seq, &self)),
        }
    }
}

/// In one call, message or answer.
pub const ITEMS_MAX: usize = 200_000;
