//! From bytes to documents: the encodings, JSON and YAML 1.1 as kubectl reads them.

use anyhow::anyhow;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, Spanned};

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

pub(super) fn documents(bytes: Vec<u8>) -> Result<Vec<Document>, Fault> {
    let text = decode(bytes)?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with('{') {
        // YAML's flow style starts with a brace too.
        json(text).or_else(|fault| {
            yaml(text).map_err(|other| if other.line > fault.line { other } else { fault })
        })
    } else {
        yaml(text)
    }
}

fn decode(bytes: Vec<u8>) -> Result<String, Fault> {
    let fault =
        |before: &[u8], cause: &str| Fault { line: 1 + line_breaks(before), cause: cause.into() };
    let unit = match bytes[..] {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err(fault(&[], "this is UTF-32; save it as UTF-8"));
        }
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        [0, _, ..] | [_, 0, ..] => {
            return Err(fault(
                &[],
                "this is binary, or UTF-16 with no byte-order mark; save it as UTF-8",
            ));
        }
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                fault(valid, "this is not UTF-8; save it as UTF-8")
            });
        }
    };
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::new();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| fault(text.as_bytes(), "this is not valid UTF-16"))?);
    }
    if odd_byte.is_empty() {
        Ok(text)
    } else {
        Err(fault(text.as_bytes(), "the UTF-16 is cut short"))
    }
}

fn json(text: &str) -> Result<Vec<Document>, Fault> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += line_breaks(&text.as_bytes()[counted..start]);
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

fn yaml(text: &str) -> Result<Vec<Document>, Fault> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        emit_comments: false,
        with_snippet: false,
        // Room for the largest bundles of custom resource definitions.
        budget: serde_saphyr::budget! {
            max_documents: 100_000,
            max_events: 4_000_000,
            max_nodes: 2_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_str_multiple_with_options::<Spanned<Value>, Vec<_>>(text, options) {
        Ok(documents) => {
            Ok(documents.into_iter().map(|d| (d.referenced.line(), d.value)).collect())
        }
        Err(error) => Err(Fault {
            line: error.location().map_or(1, |at| at.line()),
            cause: yaml_cause(&error),
        }),
    }
}

/// Passes on only those of the parser's messages that hold nothing from the input.
fn yaml_cause(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => yaml_cause(error),
        Error::ExternalMessage { msg, .. } if msg.starts_with("unexpected character") => {
            "no value can start with this character; quote it".into()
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

fn line_breaks(bytes: &[u8]) -> u64 {
    bytes.iter().map(|byte| u64::from(*byte == b'\n')).sum()
}
