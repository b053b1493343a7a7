//! Makes names from a recording safe to print.

use std::borrow::Cow;
use std::fmt::Write;

/// Decodes a name and spells out its control characters, so that it stays one line of plain text.
pub fn printable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    if !text.contains(char::is_control) {
        return text.into_owned();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        match character {
            '\n' => escaped.push_str("\\n"),
            '\t' => escaped.push_str("\\t"),
            control if control.is_control() => {
                let _ = write!(escaped, "\\x{:02x}", u32::from(control));
            }
            plain => escaped.push(plain),
        }
    }
    escaped
}

/// The same, for text that is laid out with tabs.
pub fn printable_with_tabs(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.split('\t').map(|part| printable(part.as_bytes())).collect::<Vec<_>>().join("\t").into()
}

/// Whether it is one or more letters, digits, dots, dashes and underscores, and so needs no quotes.
pub fn is_plain_name(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// Two digits for each byte.
pub fn hex_digits(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

/// The C string that starts `bytes`; all of them if none is NUL.
#[inline]
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// Such as `4K`.
pub fn page_size(bytes: u64) -> String {
    let Some(bits) = bytes.checked_ilog2() else { return "N/A".to_owned() };
    let unit = (bits / 10).min(3);
    format!("{}{}", bytes >> (10 * unit), ["B", "K", "M", "G"][unit as usize])
}

/// The last component of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `part` as a percentage of `whole`; zero when `whole` is.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable(b"a\nb\x1b[2J\xc2\x9b"), "a\\nb\\x1b[2J\\x9b");
        assert_eq!(printable("[ET_NET 0] é".as_bytes()), "[ET_NET 0] é");
    }
}
