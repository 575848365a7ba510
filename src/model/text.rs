//! Text from a pod stays text. Every line for a terminal, a log or an Event goes through here.

use std::fmt::{Display, Write};

/// One line that can neither move a cursor nor pass for two. The escapes are JSON's, so a line of
/// JSON keeps its meaning.
pub(crate) fn printable(text: impl Display) -> String {
    text.to_string().chars().fold(String::new(), |mut line, c| {
        // Unicode's line separators, and its marks that reorder text.
        let is_layout = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let _infallible = match c {
            '\n' => write!(line, "\\n"),
            _ if c.is_control() || is_layout => write!(line, "\\u{:04x}", u32::from(c)),
            _ => write!(line, "{c}"),
        };
        line
    })
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn only_what_a_terminal_would_act_on_is_escaped() {
        let text = "é 🙂\\ a\nb\r\x1b[2J\x7f\u{9b}\u{202e}";
        assert_eq!(printable(text), r"é 🙂\ a\nb\u000d\u001b[2J\u007f\u009b\u202e");
        let json = printable(serde_json::json!(text));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
