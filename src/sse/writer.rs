//! Writes events whose data is JSON.
#![cfg(feature = "server")]

use std::io::Write as _;

use serde::Serialize;

/// A comment, which keeps proxies from closing an idle stream.
pub(crate) const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

/// Appends one event, or nothing if `data` cannot be serialized. `name` is left out when empty.
pub(crate) fn write_json(
    out: &mut Vec<u8>,
    id: Option<u64>,
    name: &'static str,
    data: &impl Serialize,
) -> serde_json::Result<()> {
    let start = out.len();
    if let Some(id) = id {
        writeln!(out, "id: {id}").map_err(serde_json::Error::io)?;
    }
    if !name.is_empty() {
        writeln!(out, "event: {name}").map_err(serde_json::Error::io)?;
    }
    out.extend_from_slice(b"data: ");
    let mut from = out.len();
    serde_json::to_writer(&mut *out, data).inspect_err(|_| out.truncate(start))?;
    // Embedded JSON may hold line breaks. They can only be white space, and here they would end the field.
    while let Some(found) = memchr::memchr2(b'\n', b'\r', &out[from..]) {
        from += found;
        out[from] = b' ';
    }
    out.extend_from_slice(b"\n\n");
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    #[test]
    fn line_breaks_in_embedded_json_cannot_end_the_event() {
        let mut out = Vec::new();
        let data = RawValue::from_string("{\r\n\n\"a\":\"\\n\"}".into()).unwrap();
        super::write_json(&mut out, Some(7), "error", &data).unwrap();
        super::write_json(&mut out, None, "", &1).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "id: 7\nevent: error\ndata: {   \"a\":\"\\n\"}\n\ndata: 1\n\n");
    }
}
