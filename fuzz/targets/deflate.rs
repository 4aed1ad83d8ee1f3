//! A compressed message never inflates past its limit, and what we compress inflates to itself.
//!
//! The input is a byte each for the limit and the level, and then the payload.

#![no_main]

use ws_codec::{Decoder, Event, Opcode, Role, Rules, write_deflated_frame, write_frame};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[limit, level, ref payload @ ..] = input else { return };
    let limit = usize::from(limit).pow(2);

    let mut theirs = Vec::new();
    write_frame(Opcode::Binary, payload, None, &mut theirs);
    theirs[0] |= COMPRESSED;
    assert!(inflate(theirs, limit).is_none_or(|message| message.len() <= limit));

    // This follows on the same thread, and so also shows that no state outlives a message.
    let mut ours = Vec::new();
    write_deflated_frame(Opcode::Binary, payload, level.into(), &mut ours);
    assert_eq!(inflate(ours, limit).as_deref(), Some(payload).filter(|all| all.len() <= limit));
});

fn inflate(mut frame: Vec<u8>, limit: usize) -> Option<Vec<u8>> {
    let rules = Rules::new(Role::Client, usize::MAX).with_deflate(limit);
    match Decoder::default().decode(&mut &mut frame[..], &rules).ok()? {
        Some(Event::Binary(message)) => Some(message.into_owned()),
        other => panic!("a whole binary frame gave {other:?}"),
    }
}

const COMPRESSED: u8 = 0x40;
