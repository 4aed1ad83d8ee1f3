//! Text as mail stores really send it.

use std::borrow::Cow;
use std::sync::LazyLock;

use mail_parser::parsers::MessageStream;
use regex::{Regex, bytes};

/// Turns each escape for half of a character into U+FFFD. A sender that counts in UTF-16 leaves one
/// where it cuts a text inside an emoji.
pub fn mend_cut_characters(json: &[u8]) -> Cow<'_, [u8]> {
    // The first two forms are sound. They are matched so that their ends are not taken for the third.
    static ESCAPE: LazyLock<bytes::Regex> = LazyLock::new(|| {
        let forms =
            r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})";
        bytes::Regex::new(forms).expect("the forms are valid")
    });
    ESCAPE.replace_all(json, |found: &bytes::Captures| match found.get(1) {
        Some(_) => br"\ufffd".to_vec(),
        None => found[0].to_vec(),
    })
}

/// Decodes the encoded words of RFC 2047.
pub fn decode_mime(header: &str) -> String {
    // Without its padding, the parser drops the last bytes of a word.
    static UNPADDED: LazyLock<Regex> = LazyLock::new(|| {
        let word = r"(=\?[^? ]+\?[Bb]\?(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2,3})\?=";
        Regex::new(word).expect("the pattern is valid")
    });
    let line = UNPADDED.replace_all(header, "${1}=?=").replace(['\r', '\n'], " ") + "\n";
    MessageStream::new(line.as_bytes()).parse_unstructured().as_text().unwrap_or_default().into()
}
