//! The kubelet's `$(NAME)` syntax (`third_party/forked/golang/expansion`).

/// One step of a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Piece<'a> {
    Text(&'a str),
    Reference(&'a str),
}

/// Linux's usual limit for a command line and its variables together.
pub(super) const LONGEST_COMMAND: usize = 2 << 20;

/// Expands in one pass: `$$` gives `$`, and a reference to an unknown name stays as it is.
/// `None` if no process could be given the result.
pub(crate) fn expand<'v>(
    template: &str,
    lookup: impl Fn(&str) -> Option<&'v [u8]>,
) -> Option<Vec<u8>> {
    let mut expanded = Vec::new();
    for piece in pieces(template) {
        match piece {
            Piece::Text(text) => expanded.extend(text.bytes()),
            Piece::Reference(name) => match lookup(name) {
                Some(value) => expanded.extend(value),
                None => expanded.extend(format!("$({name})").bytes()),
            },
        }
        (expanded.len() <= LONGEST_COMMAND).then_some(())?;
    }
    Some(expanded)
}

/// The names that a template refers to.
pub(super) fn references(template: &str) -> impl Iterator<Item = &str> {
    pieces(template).filter_map(|piece| match piece {
        Piece::Reference(name) => Some(name),
        Piece::Text(_) => None,
    })
}

/// The template that expands to this text whatever is defined.
pub(super) fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    // Found once, so that a long run of unclosed references takes linear time.
    let unclosed_tail = rest.len() - rest.rfind(')').unwrap_or(0);
    std::iter::from_fn(move || {
        let reference = rest.strip_prefix("$(").filter(|_| rest.len() > unclosed_tail);
        let (piece, after) = if let Some(after) = rest.strip_prefix("$$") {
            (Piece::Text("$"), after)
        } else if let Some((name, after)) = reference.and_then(|open| open.split_once(')')) {
            (Piece::Reference(name), after)
        } else {
            let first = rest.chars().next()?.len_utf8();
            let end = rest[first..].find('$').map_or(rest.len(), |next| first + next);
            (Piece::Text(&rest[..end]), &rest[end..])
        };
        rest = after;
        Some(piece)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(template: &str) -> String {
        let lookup = |name: &str| match name {
            "A" => Some(b"a".as_slice()),
            "REF" => Some(b"$(A)".as_slice()),
            "EMPTY" => Some(b"".as_slice()),
            _ => None,
        };
        String::from_utf8(expand(template, lookup).unwrap()).unwrap()
    }

    #[test]
    fn expands_as_the_kubelet_does() {
        for (template, expected) in [
            ("", ""),
            ("$(A)-$(A)", "a-a"),
            ("é$(EMPTY)é", "éé"),
            ("$(REF)", "$(A)"),
            ("$(UNKNOWN)", "$(UNKNOWN)"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$a"),
            ("$$$$(A)", "$$(A)"),
            ("$(A$(A))", "$(A$(A))"),
            ("$(A$$)", "$(A$$)"),
            ("$(A $$", "$(A $"),
            (")$(A", ")$(A"),
            ("$()", "$()"),
            ("$A ${A} $", "$A ${A} $"),
        ] {
            assert_eq!(expanded(template), expected, "{template}");
            assert_eq!(expanded(&escape(template)), template);
        }
    }
}
