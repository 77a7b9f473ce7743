//! Holds the parser to a plain reading of the standard, however its input is cut.

use super::Parser;
use super::parser::TooLarge;

/// An event's name and data, or the end of a stream that is over the limit.
type Read = Result<(Vec<u8>, Vec<u8>), TooLarge>;

/// Any split of `stream` gives the same events, and they are those that the standard defines.
pub fn sse(stream: &[u8]) {
    assert_eq!(parse([stream], usize::MAX), by_the_standard(stream));
    for limit in [usize::MAX, 8, stream.len() / 2] {
        let whole = parse([stream], limit);
        assert!(whole.iter().flatten().all(|(name, data)| name.len() + data.len() <= limit));
        assert_eq!(parse(stream.chunks(1), limit), whole, "a byte at a time, within {limit}");
        // The stream's own bytes, from its end, say where to cut it.
        let mut rest = stream;
        let mut chunks: Vec<_> =
            stream.iter().rev().map_while(|size| rest.split_off(..usize::from(size % 16))).collect();
        chunks.push(rest);
        assert_eq!(parse(chunks, limit), whole, "in uneven chunks, within {limit}");
    }
}

fn parse<'a>(chunks: impl IntoIterator<Item = &'a [u8]>, limit: usize) -> Vec<Read> {
    let (mut parser, mut events) = (Parser::new(limit), Vec::new());
    let own = |event: super::Event<'_>| (event.name.into_owned(), event.data.into_owned());
    for mut chunk in chunks {
        while let Some(event) = parser.next(&mut chunk).transpose() {
            events.push(event.map(own));
            if events.last() == Some(&Err(TooLarge)) {
                return events;
            }
        }
        assert!(chunk.is_empty());
    }
    events.extend(parser.finish().map(own).map(Ok));
    events
}

/// The whole stream at once. Unlike the standard, and like the parser, it keeps a last event that has no blank line.
fn by_the_standard(stream: &[u8]) -> Vec<Read> {
    let stream = stream.strip_prefix("\u{feff}".as_bytes()).unwrap_or(stream);
    let text: String = stream.iter().copied().map(char::from).collect();
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let bytes = |text: &str| text.chars().map(|byte| byte as u8).collect();
    let (mut events, mut name, mut data) = (Vec::new(), "", Vec::new());
    for line in text.split('\n') {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "event" => name = value,
            "data" => data.push(value),
            _ if line.is_empty() => {
                events.extend((!data.is_empty()).then(|| Ok((bytes(name), bytes(&data.join("\n"))))));
                (name, data) = ("", Vec::new());
            }
            _ => {}
        }
    }
    events
}
