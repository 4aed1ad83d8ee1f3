//! A cursor has one spelling, and takes memory in proportion to its text.

#![no_main]

use doorbell_core::{Cursor, Position};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(mut cursor) = Cursor::parse(text) else { return };
    assert_eq!(cursor.to_string(), text);
    assert!(cursor.footprint() <= 2 * text.len() + 96);

    let position = Position { offset: text.len() as u64, epoch: 1 };
    cursor.set(text, position);
    assert_eq!(Cursor::parse(&cursor.to_string()).unwrap().get(text), Some(position));
});
