//! JSON that remembers where each value stood, so that an error found later can point at it.

use std::{cell::Cell, collections::BTreeSet, fmt, io};

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

pub(super) enum Json {
    Scalar(Value),
    List(Vec<Json>),
    /// `offset` is just past the opening brace. Repeated keys are kept, to be reported.
    Object {
        offset: usize,
        members: Vec<Member>,
    },
}

pub(super) struct Member {
    pub key: String,
    /// Just past the key's opening quote.
    pub offset: usize,
    pub value: Json,
}

impl Json {
    pub fn parse(text: &[u8]) -> serde_json::Result<Self> {
        let offset = Cell::new(0);
        let mut parser = serde_json::Deserializer::from_reader(Counting {
            text,
            offset: &offset,
        });
        let json = Seed(&offset).deserialize(&mut parser)?;
        parser.end().map(|()| json)
    }

    /// A string's content; anything else as JSON.
    pub fn text(&self) -> String {
        match self.value() {
            Value::String(text) => text,
            other => other.to_string(),
        }
    }

    /// The keys that stand more than once in this object, or in one inside it.
    pub fn repeated_keys(&self) -> BTreeSet<&str> {
        let (mut seen, mut repeated) = (BTreeSet::new(), BTreeSet::new());
        if let Self::Object { members, .. } = self {
            for Member { key, value, .. } in members {
                repeated.extend((!seen.insert(key)).then_some(key.as_str()));
                repeated.extend(value.repeated_keys());
            }
        }
        repeated
    }

    fn value(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(Self::value).collect(),
            Self::Object { members, .. } => members
                .iter()
                .map(|member| (member.key.clone(), member.value.value()))
                .collect(),
        }
    }
}

/// serde_json reads a byte at a time and shows its position only in errors.
struct Counting<'a> {
    text: &'a [u8],
    offset: &'a Cell<usize>,
}

impl io::Read for Counting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.offset.set(self.offset.get() + count);
        Ok(count)
    }
}

#[derive(Clone, Copy)]
struct Seed<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seed<'_> {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json, E> {
        Ok(Json::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json, E> {
        Ok(Json::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json, E> {
        Ok(Json::Scalar(value.into()))
    }

    /// Programs that generate a file often write 4 as `4.0`.
    fn visit_f64<E>(self, value: f64) -> Result<Json, E> {
        let whole = value as i64;
        Ok(Json::Scalar(if whole as f64 == value {
            whole.into()
        } else {
            value.into()
        }))
    }

    fn visit_str<E>(self, value: &str) -> Result<Json, E> {
        Ok(Json::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Json::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json, A::Error> {
        let offset = self.0.get();
        let mut members = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            let offset = self.0.get() - key.len() - 1;
            members.push(Member {
                key,
                offset,
                value: map.next_value_seed(self)?,
            });
        }
        Ok(Json::Object { offset, members })
    }
}
