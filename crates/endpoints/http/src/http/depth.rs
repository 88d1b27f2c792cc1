//! How deeply a JSON text nests. A payload is stored unparsed, so nothing else would notice, and
//! the parsers of its consumers recurse.

pub(super) const MAX_DEPTH: usize = 512;

/// `json` must be valid.
pub(super) fn is_too_deep(json: &[u8]) -> bool {
    if memchr::memchr2_iter(b'[', b'{', json)
        .nth(MAX_DEPTH)
        .is_none()
    {
        return false;
    }
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) if depth == MAX_DEPTH => return true,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nesting_counts() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(!is_too_deep(nested(MAX_DEPTH).as_bytes()));
        assert!(is_too_deep(nested(MAX_DEPTH + 1).as_bytes()));
        assert!(!is_too_deep(
            format!("[{}0]", "[],".repeat(2000)).as_bytes()
        ));
        assert!(!is_too_deep(
            format!(r#"["\"{}"]"#, nested(2000)).as_bytes()
        ));
        assert!(is_too_deep(
            format!(r#"["\\",{}]"#, nested(2000)).as_bytes()
        ));
    }
}
