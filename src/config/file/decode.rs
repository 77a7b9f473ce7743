//! Feeds the tree to serde, with errors that know their key and never quote a value.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, Expected, Unexpected, Visitor};

use super::tree::{Node, Value};
use crate::config::check::{Key, Problem};
use crate::config::values::switch;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Mismatch(Problem);

impl From<Mismatch> for Problem {
    fn from(mismatch: Mismatch) -> Problem {
        mismatch.0
    }
}

impl Mismatch {
    fn under(mut self, name: impl ToString) -> Mismatch {
        self.0.key.0.insert(0, name.to_string());
        self
    }

    /// Some types, such as `Url`, put what they could not parse in their error.
    fn without(mut self, node: &Node) -> Mismatch {
        if let Value::Scalar { text, .. } = &node.value {
            self.0.message = self.0.message.replace(&format!(": {text:?}"), "").replace(&format!("{text:?}"), "it");
            if text.len() >= 8 {
                self.0.message = self.0.message.replace(text, "…");
            }
        }
        self
    }
}

impl de::Error for Mismatch {
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = match message.to_string().as_str() {
            "invalid socket address syntax" => "expected an IP address and a port, such as 127.0.0.1:7410".to_owned(),
            url if url.starts_with("relative URL without a base") => {
                "expected a URL such as http://host:3000".to_owned()
            }
            other => other.to_owned(),
        };
        Mismatch(Key::default().problem(message))
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Seq => "a list",
            Unexpected::Map => "a section",
            Unexpected::Unit => "nothing",
            _ => "a single value",
        };
        Self::custom(format_args!("expected {}, found {found}", plainly(expected)))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {}", plainly(expected)))
    }

    fn unknown_variant(found: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format_args!("expected one of {}", known.join(", "))).suggesting(found, known)
    }

    fn unknown_field(found: &str, known: &'static [&'static str]) -> Self {
        match nearest(found, known) {
            Some(_) => Self::custom("unknown key").suggesting(found, known),
            None => Self::custom(format_args!("unknown key; the keys here are {}", known.join(", "))),
        }
    }

    fn missing_field(field: &'static str) -> Self {
        Self::custom("is required").under(field)
    }
}

impl Mismatch {
    fn suggesting(mut self, found: &str, known: &[&str]) -> Mismatch {
        if let Some(name) = nearest(found, known) {
            self.0.message += &format!("; did you mean `{name}`?");
        }
        self
    }
}

fn nearest<'a>(found: &str, known: &[&'a str]) -> Option<&'a str> {
    let found: String = found.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = known.iter().map(|name| (strsim::jaro_winkler(&found, name), *name));
    scored.filter(|(score, _)| *score >= 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// What serde expects, in a user's words.
fn plainly(expected: &dyn Expected) -> String {
    let expected = expected.to_string();
    match expected.as_str() {
        "a boolean" => "true or false",
        "a sequence" => "a list, such as [a, b]",
        "a map" => "a section of `key: value` lines",
        "a string" => "a single value",
        "path string" => "a path",
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "i32" | "i64" => "a whole number",
        "f32" | "f64" => "a number",
        other if other.starts_with("a nonzero") => "a whole number, 1 or more",
        other => other,
    }
    .to_owned()
}

impl Node {
    fn text(&self, expected: &dyn Expected) -> Result<&str, Mismatch> {
        match &self.value {
            Value::Scalar { text, .. } => Ok(text),
            Value::Empty => Err(Mismatch::invalid_type(Unexpected::Unit, expected)),
            Value::List(_) => Err(Mismatch::invalid_type(Unexpected::Seq, expected)),
            Value::Map(_) => Err(Mismatch::invalid_type(Unexpected::Map, expected)),
        }
    }

    fn parsed<T>(&self, expected: &dyn Expected, parse: impl Fn(&str) -> Option<T>) -> Result<T, Mismatch> {
        parse(self.text(expected)?.trim()).ok_or_else(|| Mismatch::invalid_value(Unexpected::Unit, expected))
    }
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Where a value may have any type, as in a schema, `no` and `on` stay words.
fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

macro_rules! scalars {
    ($($($method:ident)+ => $visit:ident($parse:expr);)+) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            let value = self.parsed(&visitor, $parse)?;
            visitor.$visit(value)
        }
    )+)+};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Mismatch;

    scalars! {
        deserialize_bool => visit_bool(switch);
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => visit_u64(|text| text.parse().ok());
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 => visit_i64(|text| text.parse().ok());
        deserialize_f32 deserialize_f64 => visit_f64(finite);
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match &self.value {
            Value::Empty => visitor.visit_unit(),
            Value::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Map(entries) => visitor.visit_map(Entries::new(entries, &[])),
            Value::Scalar { text, quoted: true } => visitor.visit_str(text),
            Value::Scalar { text, quoted: false } => match (boolean(text), text.parse(), text.parse(), finite(text)) {
                (Some(switch), ..) => visitor.visit_bool(switch),
                (_, Ok(number), ..) => visitor.visit_u64(number),
                (_, _, Ok(number), _) => visitor.visit_i64(number),
                (.., Some(number)) => visitor.visit_f64(number),
                _ => visitor.visit_str(text),
            },
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        let text = self.text(&visitor)?;
        // Taken as written, it would make a folder named `~`.
        if text.starts_with("~/") && plainly(&visitor) == "a path" {
            return Err(Mismatch::custom("only a shell knows `~`; write ${HOME} instead"));
        }
        visitor.visit_str(text)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if matches!(self.value, Value::Empty) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        match &self.value {
            Value::Empty => visitor.visit_map(Entries::new(&[], fields)),
            Value::Map(entries) => visitor.visit_map(Entries::new(entries, fields)),
            _ => Err(Mismatch::custom(format_args!(
                "expected a section with keys such as `{}: ...`",
                fields.first().unwrap_or(&"key")
            ))),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Mismatch> {
        match &self.value {
            Value::Map(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries::new(entries, &[])))
            }
            _ => visitor.visit_enum(StrDeserializer::new(self.text(&"one choice")?)),
        }
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Mismatch;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Mismatch> {
        let Some((index, node)) = self.0.next() else { return Ok(None) };
        seed.deserialize(node).map(Some).map_err(|mismatch| mismatch.without(node).under(index))
    }
}

struct Entries<'a> {
    rest: std::slice::Iter<'a, (String, Node)>,
    current: Option<&'a (String, Node)>,
    /// A struct's fields. One that is left empty counts as absent, and so takes its default.
    fields: &'static [&'static str],
}

impl<'a> Entries<'a> {
    fn new(entries: &'a [(String, Node)], fields: &'static [&'static str]) -> Self {
        Entries { rest: entries.iter(), current: None, fields }
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Mismatch;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Mismatch> {
        self.current =
            self.rest.find(|(name, node)| !matches!(node.value, Value::Empty) || !self.fields.contains(&name.as_str()));
        let Some((name, _)) = self.current else { return Ok(None) };
        seed.deserialize(StrDeserializer::<Mismatch>::new(name)).map(Some).map_err(|mismatch| mismatch.under(name))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Mismatch> {
        let (name, node) = self.current.ok_or_else(|| Mismatch::custom("a value has no key"))?;
        seed.deserialize(node).map_err(|mismatch| mismatch.without(node).under(name))
    }
}
