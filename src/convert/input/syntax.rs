//! From bytes to documents: YAML 1.1 and JSON, as kubectl reads them.

use std::io::Read;

use anyhow::anyhow;
use encoding_rs_io::DecodeReaderBytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, Spanned};

/// In one file, keys included: room for the largest bundles of custom resource definitions.
const MOST_VALUES: usize = 2_000_000;
const UNBOUNDED: &str = "the input is too large, too deeply nested or aliased without bound: the \
                         limits are two million values, 64 levels and 64 MiB of text";
/// The parser's words for what YAML 1.2 forbids and kubectl reads, as in `[-, --verbose]`.
const LONE_DASH: &str = "plain scalar cannot start with '-'";
/// Unicode keeps this one for a program's own use.
const DASH: &str = "\u{fdd0}";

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
    let mut decoded = Vec::new();
    let _reads_memory = DecodeReaderBytes::new(bytes).read_to_end(&mut decoded);
    let text = str::from_utf8(&decoded).map_err(|_| {
        let valid = decoded.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        Fault { line: 1 + line_breaks(valid), cause: "this is not UTF-8; save it as UTF-8".into() }
    })?;
    yaml(text).or_else(|fault| {
        if fault.cause.starts_with(LONE_DASH) && !text.contains(DASH) {
            return yaml_with_lone_dashes(text);
        }
        // Some JSON is not YAML: objects in a row with no `---` between them, as jq prints them.
        if fault.cause == UNBOUNDED || !text.trim_start().starts_with('{') {
            return Err(fault);
        }
        json(text).map_err(|other| {
            if fault.line > other.line && other.cause != UNBOUNDED { fault } else { other }
        })
    })
}

fn json(text: &str) -> Result<Vec<Document>, Fault> {
    // This parser limits only the depth. Each value but the first follows one of these signs.
    if text.matches([',', ':', '[', '{']).count() > MOST_VALUES {
        return Err(Fault { line: 1, cause: UNBOUNDED.into() });
    }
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

fn yaml(text: &str) -> Result<Vec<Document>, Fault> {
    // Values take hundreds of times the room of their text, so the limits are met before any is made.
    read_yaml::<IgnoredAny>(text)?;
    let documents = read_yaml::<Spanned<Value>>(text)?.into_iter();
    Ok(documents.map(|document| (document.referenced.line(), document.value)).collect())
}

fn read_yaml<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Fault> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        emit_comments: false,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: MOST_VALUES,
            max_events: 2 * MOST_VALUES,
            max_nodes: MOST_VALUES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| Fault {
        line: error.location().map_or(1, |at| at.line()),
        cause: yaml_cause(&error),
    })
}

/// Such a dash is hidden from the parser, and put back wherever it turns up.
fn yaml_with_lone_dashes(text: &str) -> Result<Vec<Document>, Fault> {
    let hide = |text: String, sign| text.replace(&format!("-{sign}"), &format!("{DASH}{sign}"));
    let mut documents = yaml(&[',', ']', '}'].into_iter().fold(text.to_owned(), hide))?;
    for (line, document) in &mut documents {
        let shown = serde_json::from_str(&document.to_string().replace(DASH, "-"));
        *document = shown.map_err(|error| Fault { line: *line, cause: cause(&error) })?;
    }
    Ok(documents)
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
