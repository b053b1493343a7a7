//! The text of a configuration file: `[section]`, `name = value`, and comments after `#` or `;`.

use anyhow::{Context, Result, ensure};
use plumb_model::text::is_plain_name;

/// Far more than anyone sets. It keeps a wrong file from taking long.
const MAX_LINES: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// As `section.name`.
    pub key: String,
    pub value: String,
    /// From zero.
    line: usize,
}

impl Setting {
    /// perf's manual spells some names with `-`, and also with `_`.
    pub fn is(&self, key: &str) -> bool {
        self.key.replace('_', "-").eq_ignore_ascii_case(&key.replace('_', "-"))
    }
}

pub fn split_key(key: &str) -> Result<(&str, &str)> {
    key.rsplit_once('.')
        .filter(|(section, name)| is_plain_name(section) && is_plain_name(name))
        .with_context(|| format!("'{key}' is not of the form SECTION.NAME"))
}

fn lines(text: &str) -> Vec<&str> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\n') { text.lines().collect() } else { text.split_terminator('\r').collect() }
}

pub fn parse(text: &str) -> Result<Vec<Setting>> {
    let (mut section, mut settings) = (None, Vec::new());
    for (line, text) in lines(text).into_iter().enumerate() {
        ensure!(line < MAX_LINES, "it has more than {MAX_LINES} lines");
        let wrong =
            || format!("line {} is neither [SECTION] nor NAME = VALUE within a section", line + 1);
        let mut text = text.trim();
        if let Some(heading) = text.strip_prefix('[') {
            let (name, rest) = heading.split_once(']').with_context(wrong)?;
            section = Some(
                name.split('"')
                    .map(str::trim)
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<_>>()
                    .join("."),
            );
            text = rest.trim();
        }
        if text.is_empty() || text.starts_with(['#', ';']) {
            continue;
        }
        let (name, value) = text.split_once('=').unwrap_or((text, "true"));
        let (section, value) = section
            .as_ref()
            .zip(unquote(value))
            .filter(|_| is_plain_name(name.trim()))
            .with_context(wrong)?;
        settings.push(Setting { key: format!("{section}.{}", name.trim()), value, line });
    }
    Ok(settings)
}

/// `None` if a quote is not closed.
fn unquote(text: &str) -> Option<String> {
    let (mut value, mut kept, mut is_quoted, mut letters) =
        (String::new(), 0, false, text.trim_start().chars());
    while let Some(letter) = letters.next() {
        match letter {
            '#' | ';' if !is_quoted => break,
            '"' => is_quoted = !is_quoted,
            '\\' => value.push(letters.next().map(|next| {
                [('n', '\n'), ('t', '\t')]
                    .into_iter()
                    .find(|(short, _)| *short == next)
                    .map_or(next, |(_, long)| long)
            })?),
            _ => value.push(letter),
        }
        kept = if is_quoted || !letter.is_whitespace() { value.len() } else { kept };
    }
    value.truncate(kept);
    (!is_quoted).then_some(value)
}

fn quote(value: &str) -> String {
    let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    if value.contains(['#', ';']) || value.trim() != value {
        format!("\"{escaped}\"")
    } else {
        escaped
    }
}

/// The text with this setting. Its other lines stay as they are.
pub fn set(text: &str, key: &str, value: &str) -> Result<String> {
    let ((section, name), settings) = (split_key(key)?, parse(text)?);
    let mut lines: Vec<String> = lines(text).into_iter().map(str::to_owned).collect();
    let entry = format!("\t{name} = {}", quote(value));
    let is_neighbour = |setting: &&Setting| {
        setting.key.rsplit_once('.').is_some_and(|(other, _)| other == section)
    };
    match (settings.iter().rfind(|setting| setting.is(key)), settings.iter().rfind(is_neighbour)) {
        (Some(same), _) => {
            let heading = lines[same.line]
                .split_inclusive(']')
                .next()
                .filter(|start| start.trim_start().starts_with('['));
            lines[same.line] = format!("{}{entry}", heading.unwrap_or_default());
        }
        (None, Some(neighbour)) => lines.insert(neighbour.line + 1, entry),
        (None, None) => lines.extend([format!("[{section}]"), entry]),
    }
    Ok(lines.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::{parse, set};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]
        #[test]
        fn a_value_is_read_as_it_was_set_and_the_rest_stays(value in "[a #;\"\\\\=\\]\n\té]{0,8}", key in "[ab]\\.[xy]") {
            let text = set("# mine\r\n[a] x = 1\r\n[c]\r\nz = 2 ; note\r\n", &key, &value).unwrap();
            let settings = parse(&text).unwrap();
            prop_assert_eq!(&settings.iter().rfind(|setting| setting.is(&key)).unwrap().value, &value);
            prop_assert!(text.starts_with("# mine\n") && text.contains("z = 2 ; note\n"));
        }
    }
}
