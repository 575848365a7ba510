//! From bytes to documents: YAML 1.1 and JSON, as kubectl reads them.

use std::io::read_to_string;

use anyhow::anyhow;
use encoding_rs_io::DecodeReaderBytes;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, Spanned};

/// Of a file as JSON, with its aliases expanded. The reader's own budget is for each document.
const LARGEST_EXPANSION: usize = 64 << 20;
const UNBOUNDED: &str = "the input is too large, too deeply nested or aliased without bound";

/// A document and the line on which it starts.
type Document = (u64, Value);

pub(super) struct Fault {
    line: u64,
    cause: String,
}

impl Fault {
    pub(super) fn in_file(&self, name: &str) -> anyhow::Error {
        anyhow!("{name}:{}: {}", self.line.max(1), self.cause)
    }
}

pub(super) fn documents(bytes: &[u8]) -> Result<Vec<Document>, Fault> {
    yaml(bytes).or_else(|fault| {
        // Some JSON is not YAML: objects in a row with no `---` between them, as jq prints them.
        let text = read_to_string(DecodeReaderBytes::new(bytes)).unwrap_or_default();
        if !text.trim_start().starts_with('{') {
            return Err(fault);
        }
        json(&text).map_err(|other| if fault.line > other.line { fault } else { other })
    })
}

fn json(text: &str) -> Result<Vec<Document>, Fault> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += line_breaks(&text[counted..start]);
        counted = start;
        match stream.next() {
            Some(Ok(document)) => documents.push((line, document)),
            Some(Err(error)) => {
                return Err(Fault { line: error.line() as u64, cause: cause(&error) });
            }
            None => return Ok(documents),
        }
    }
}

fn yaml(bytes: &[u8]) -> Result<Vec<Document>, Fault> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        emit_comments: false,
        with_snippet: false,
        // Room for the largest bundles of custom resource definitions.
        budget: serde_saphyr::budget! {
            max_events: 4_000_000,
            max_nodes: 2_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    let (mut reader, mut documents, mut size) = (bytes, Vec::new(), 0);
    for document in serde_saphyr::read_with_options::<_, Spanned<Value>>(&mut reader, options) {
        let document = document.map_err(|error| yaml_fault(&error, bytes))?;
        let line = document.referenced.line();
        size += document.value.to_string().len();
        if size > LARGEST_EXPANSION {
            return Err(Fault { line, cause: UNBOUNDED.into() });
        }
        documents.push((line, document.value));
    }
    Ok(documents)
}

fn yaml_fault(error: &Error, bytes: &[u8]) -> Fault {
    if matches!(error, Error::IOError { .. }) {
        // The reader gives no position for bytes that it cannot decode.
        let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let cause = "this is not UTF-8; save it as UTF-8".into();
        return Fault { line: 1 + line_breaks(valid), cause };
    }
    Fault { line: error.location().map_or(1, |at| at.line()), cause: yaml_cause(error) }
}

/// Passes on only those of the parser's messages that hold nothing from the input.
fn yaml_cause(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => yaml_cause(error),
        Error::ExternalMessage { msg, .. } if msg.starts_with("unexpected character") => {
            "no value can start with this character; quote it, or save the file as UTF-8".into()
        }
        Error::ExternalMessage { msg, .. } if msg.starts_with("recursion limit") => {
            UNBOUNDED.into()
        }
        Error::ExternalMessage { msg, .. } => msg.clone(),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. }
        | Error::RecursiveReferencesRequireWeakTypes { .. } => UNBOUNDED.into(),
        Error::UnknownAnchor { .. } => {
            "this alias has no anchor; quote a value that starts with *".into()
        }
        Error::Eof { .. }
        | Error::Unexpected { .. }
        | Error::MergeValueNotMapOrSeqOfMaps { .. }
        | Error::InvalidBinaryBase64 { .. }
        | Error::BinaryNotUtf8 { .. }
        | Error::FoldedBlockScalarMustIndentContent { .. }
        | Error::InvalidScalar { .. } => cause(error),
        _ => "this key or value has no JSON form; quote it".into(),
    }
}

/// A parser's message without the position, which is told apart.
fn cause(error: &impl ToString) -> String {
    let message = error.to_string();
    message.split(" at line ").next().unwrap_or_default().to_owned()
}

fn line_breaks(text: &str) -> u64 {
    text.matches('\n').count() as u64
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    /// The store compares a manifest of its own with what it wrote, and writes it again if it differs.
    #[test]
    fn json_is_read_as_it_was_written() {
        let odd = ('\0'..='\u{ff}').chain("\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}🙂".chars());
        let texts = odd.map(|c| json!(format!("{c} a {c} b {c}")));
        let numbers = [json!(u64::MAX), json!(i64::MIN), json!(1e21), json!(1.0), json!(0.1)];
        let words =
            ["<<", "yes", "~", "null", "0o7", "", &"k".repeat(2000)].map(|w| json!({w: {w: w}}));
        for value in texts.chain(numbers).chain(words).chain([json!([null, {}, []])]) {
            let document = json!({"field": value});
            let read = super::documents(format!("{document:#}").as_bytes()).ok();
            assert_eq!(read, Some(vec![(1, document)]));
        }
    }
}
