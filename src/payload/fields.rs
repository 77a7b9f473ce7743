//! Takes the long fields out of messages, and leaves stand-ins.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use super::rope::footprint;
use super::{LARGE, Payload, Rope, SharedText, Slot, text};
use crate::memory::Claim;

/// A stand-in holds this mark and then its number. The mark is never written out, so no text from outside can have it.
/// Both lengths are multiples of three, so that each can be found in base64 too.
pub(super) static MARK: LazyLock<String> =
    LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string().split_off(32 - MARK_LEN));
pub(super) const MARK_LEN: usize = 30;
pub(super) const NUMBER_LEN: usize = 18;

/// In a large message, a field of this many bytes is long.
pub(super) const LONG: usize = 1 << 10;

/// A field is compared with this many of the latest, to share their bytes. Copies of a text are never far apart.
const RECENT: usize = 4;

/// The long fields of some messages, by the numbers of their stand-ins.
#[derive(Clone, Debug, Default)]
pub(crate) struct LargeFields(Option<Arc<Table>>);

#[derive(Clone, Debug, Default)]
struct Table {
    fields: BTreeMap<u64, LargeField>,
    /// What counts the fields against the budget, for as long as anyone has them.
    claims: Vec<Arc<Claim>>,
}

#[derive(Clone, Debug)]
pub(super) struct LargeField {
    pub(super) bytes: Rope,
    pub(super) form: Form,
}

/// How a field is stood in for. One for JSON is JSON of the same kind, since writers treat objects differently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    Plain,
    JsonObject,
    OtherJson,
}

impl Form {
    pub(super) fn of_json(start: &[u8]) -> Form {
        if start.trim_ascii_start().starts_with(b"{") { Form::JsonObject } else { Form::OtherJson }
    }

    /// What a stand-in has before its mark, and after its number.
    pub(super) fn ends(self) -> (&'static str, &'static str) {
        match self {
            Form::Plain => ("", ""),
            Form::JsonObject => ("{\"", "\":0}"),
            Form::OtherJson => ("\"", "\""),
        }
    }
}

impl LargeFields {
    /// The long fields of `message`.
    pub(crate) fn of(message: &mut impl Payload) -> LargeFields {
        let mut large = LargeFields::default();
        large.take(message);
        large
    }

    /// If `message` is large, moves its long fields here, with no copy. Of two that are equal, one is freed.
    #[inline]
    pub(crate) fn take(&mut self, message: &mut impl Payload) {
        message.taken().inspect(|taken| self.include(taken));
        let mut size = 0;
        message.visit(&mut |slot| size += slot.bytes().len());
        if size >= LARGE {
            message.visit(&mut |slot| self.take_if_over(LONG, slot));
        }
    }

    /// The same for one field.
    pub(crate) fn take_slot(&mut self, slot: Slot<'_>) {
        self.take_if_over(LARGE, slot);
    }

    fn take_if_over(&mut self, size: usize, slot: Slot<'_>) {
        match slot {
            _ if slot.bytes().len() <= size => {}
            Slot::Text(text) => *text = self.add(text::into_bytes(mem::take(text)).into(), Form::Plain),
            Slot::Json(json) => {
                let form = Form::of_json(json.as_bytes());
                *json = self.add(text::into_bytes(mem::take(json)).into(), form);
            }
            Slot::Bytes(bytes) => *bytes = self.add(mem::take(bytes).into(), Form::Plain).into(),
        }
    }

    /// A copy of `text`, or a stand-in if it is long enough to be shared.
    pub(crate) fn refer_to(&mut self, text: &mut SharedText) -> String {
        match text.share() {
            Some(bytes) => self.add(bytes.into(), Form::Plain),
            None => text.to_string(),
        }
    }

    /// Puts copies of the fields in place of their stand-ins.
    pub(crate) fn restore(&self, message: &mut impl Payload) {
        self.restore_start(message, usize::MAX);
    }

    /// The same, with each cut after about `most` bytes.
    pub(crate) fn restore_start(&self, message: &mut impl Payload, most: usize) {
        if self.is_empty() {
            return;
        }
        message.visit(&mut |slot| {
            if let Some(bytes) = self.behind(slot.bytes()).map(|field| field.bytes.clone().split_to(most)) {
                fill(slot, bytes);
            }
        });
    }

    /// Like [`restore`](Self::restore), but bytes that nobody else has are freed as they are copied.
    #[inline]
    pub(super) fn give_back(mut self, message: &mut impl Payload) {
        if self.is_empty() {
            return;
        }
        let mut fields = Vec::new();
        message.visit(&mut |slot| fields.push(self.behind(slot.bytes()).map(|field| field.bytes.clone())));
        self.table().fields.clear();
        let mut fields = fields.into_iter();
        message.visit(&mut |slot| {
            if let Some(bytes) = fields.next().flatten() {
                fill(slot, bytes);
            }
        });
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|table| table.fields.is_empty())
    }

    /// Adds all that `other` has.
    #[inline]
    pub(crate) fn include(&mut self, other: &LargeFields) {
        match (&mut self.0, &other.0) {
            (_, None) => {}
            (None, _) => self.clone_from(other),
            (Some(ours), Some(theirs)) => {
                Arc::make_mut(ours).fields.extend(theirs.fields.clone());
                theirs.claims.iter().for_each(|claim| self.keep(claim.clone()));
            }
        }
    }

    /// Keeps `claim` for as long as these fields, or any that are copied from here.
    pub(crate) fn keep(&mut self, claim: Arc<Claim>) {
        let claims = &mut self.table().claims;
        if !claims.iter().any(|other| Arc::ptr_eq(other, &claim)) {
            claims.push(claim);
        }
    }

    /// The memory that the fields take.
    pub(crate) fn footprint(&self) -> usize {
        footprint(self.0.iter().flat_map(|table| table.fields.values()).flat_map(|field| field.bytes.pieces()))
    }

    /// Those with these numbers.
    pub(super) fn only(&self, numbers: impl Iterator<Item = u64>) -> LargeFields {
        let fields: BTreeMap<_, _> = numbers.filter_map(|number| Some((number, self.get(number)?.clone()))).collect();
        let table = self.0.as_ref().filter(|_| !fields.is_empty());
        LargeFields(table.map(|table| Arc::new(Table { fields, claims: table.claims.clone() })))
    }

    pub(super) fn get(&self, number: u64) -> Option<&LargeField> {
        self.0.as_ref()?.fields.get(&number)
    }

    pub(super) fn remove(&mut self, number: u64) {
        self.table().fields.remove(&number);
    }

    fn table(&mut self) -> &mut Table {
        Arc::make_mut(self.0.get_or_insert_default())
    }

    /// Gives the stand-in.
    pub(super) fn add(&mut self, bytes: Rope, form: Form) -> String {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let (number, (before, after)) = (NUMBERS.fetch_add(1, Ordering::Relaxed), form.ends());
        let fields = &mut self.table().fields;
        let equal = fields.values().rev().take(RECENT).map(|field| &field.bytes).find(|other| **other == bytes);
        fields.insert(number, LargeField { bytes: equal.cloned().unwrap_or(bytes), form });
        format!("{before}{}{number:0NUMBER_LEN$x}{after}", *MARK)
    }

    /// The field that `value` stands in for, if it is exactly a stand-in.
    pub(super) fn behind(&self, value: &[u8]) -> Option<&LargeField> {
        [Form::Plain, Form::JsonObject, Form::OtherJson].into_iter().find_map(|form| {
            let (before, after) = form.ends();
            let inner = value.strip_prefix(before.as_bytes())?.strip_suffix(after.as_bytes())?;
            self.get(number_in(inner.strip_prefix(MARK.as_bytes()).filter(|digits| digits.len() == NUMBER_LEN)?)?)
        })
    }
}

fn fill(slot: Slot<'_>, bytes: Rope) {
    match slot {
        Slot::Bytes(slot) => *slot = bytes.into_bytes(),
        Slot::Text(slot) | Slot::Json(slot) => {
            *slot = String::from_utf8(bytes.into_vec())
                .unwrap_or_else(|cut| String::from_utf8_lossy(cut.as_bytes()).into_owned());
        }
    }
}

/// The number that `digits` begins with.
pub(super) fn number_in(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits.get(..NUMBER_LEN)?).ok()?, 16).ok()
}
