//! Patterns for names, as a shell writes them.

use regex::{Regex, RegexBuilder};

/// `*` is any text, `?` one character, `[a-c]` and `[!a]` one of a set, and `{a,b}` one of several
/// patterns. `\` makes the next character plain. Unlike in a path, `/` and `.` are not special.
pub struct Glob(Regex);

impl Glob {
    /// `None` if a bracket or a brace is not closed, or the pattern is over [`Self::BYTES_MAX`].
    pub fn new(pattern: &str) -> Option<Self> {
        let plain = |mark: char| regex::escape(mark.encode_utf8(&mut [0; 4]));
        let (mut regex, mut open_braces) = (String::new(), 0);
        let mut marks = Some(pattern).filter(|it| it.len() <= Self::BYTES_MAX)?.chars();
        while let Some(mark) = marks.next() {
            open_braces += i32::from(mark == '{');
            regex += &match mark {
                '*' => ".*".into(),
                '?' => ".".into(),
                '\\' => plain(marks.next()?),
                '{' => "(?:".into(),
                ',' if open_braces > 0 => "|".into(),
                '}' if open_braces > 0 => {
                    open_braces -= 1;
                    ")".into()
                }
                '[' => {
                    let (set, rest) = marks.as_str().split_once(']')?;
                    marks = rest.chars();
                    let (start, set) = set.strip_prefix('!').map_or(("[", set), |set| ("[^", set));
                    let member = |mark| if mark == '-' { "-".into() } else { plain(mark) };
                    format!("{start}{}]", set.chars().map(member).collect::<String>())
                }
                mark => plain(mark),
            };
        }
        RegexBuilder::new(&format!("^(?:{regex})$"))
            .dot_matches_new_line(true)
            .build()
            .ok()
            .map(Self)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }

    pub const BYTES_MAX: usize = 2048;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_names() {
        for (pattern, matched, others) in [
            ("mail:*", "mail: mail:a/b.c", "xmail:a mail"),
            ("a?c", "abc aéc", "ac abbc"),
            ("{news,mail:*}", "news mail:a", "newsx news,mail:a"),
            ("{a,b{c,d}}!", "a! bd!", "b!"),
            ("[ab][!b][x-z]", "aay b^z", "aby cay aa-"),
            (r"a\*,}.+", "a*,}.+", "ab,}.+ a*,}xx"),
        ] {
            let glob = Glob::new(pattern).unwrap();
            assert!(matched.split(' ').all(|name| glob.matches(name)), "{pattern}");
            assert!(!others.split(' ').any(|name| glob.matches(name)), "{pattern}");
        }
        for pattern in ["[a", "{a", "a\\", "[z-a]", &"a".repeat(Glob::BYTES_MAX + 1)] {
            assert!(Glob::new(pattern).is_none(), "{pattern}");
        }
    }
}
