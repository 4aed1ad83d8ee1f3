//! What the RFCs demand of a record layer, where no library's client would put it to the test.

use super::*;

const SECRET: [u8; 32] = [1; 32];
const OURS: [u8; 32] = [2; 32];
const TLS_12: Suite = Suite::ALL[3];

#[test]
fn each_fault_is_named_by_its_alert() {
    use Fault::*;
    let data = |length| vec![1; length];
    let cases = [
        (AES_128, vec![(0, vec![0; 9])], UnexpectedMessage, Some(10)),
        (AES_128, vec![(20, vec![1])], UnexpectedMessage, Some(10)),
        (AES_128, vec![(HANDSHAKE, vec![])], UnexpectedMessage, Some(10)),
        (AES_128, vec![(HANDSHAKE, vec![4, 0, 0, 1, 0])], UnexpectedMessage, Some(10)),
        (AES_128, vec![(HANDSHAKE, vec![24, 0, 0, 1, 0, 24])], UnexpectedMessage, Some(10)),
        (AES_128, vec![(HANDSHAKE, vec![24]), (23, data(1))], UnexpectedMessage, Some(10)),
        (AES_128, vec![(HANDSHAKE, vec![24, 0, 0, 2, 0, 0])], DecodeError, Some(50)),
        (AES_128, vec![(HANDSHAKE, vec![24, 0, 0, 1, 2])], IllegalParameter, Some(47)),
        (AES_128, vec![(ALERT, vec![])], UnexpectedMessage, Some(10)),
        (AES_128, vec![(ALERT, vec![1, 0, 1, 0])], DecodeError, Some(50)),
        (AES_128, vec![(ALERT, vec![1, 40])], Alert(40), None),
        (AES_128, vec![(23, data(16_385))], RecordOverflow, Some(22)),
        (TLS_12, vec![(23, data(16_385))], RecordOverflow, Some(22)),
        (TLS_12, vec![(HANDSHAKE, vec![24, 0, 0, 1, 0])], UnexpectedMessage, Some(10)),
        (TLS_12, vec![(ALERT, vec![2, 90])], Alert(90), None),
    ];
    for (index, (suite, records, fault, alert)) in cases.into_iter().enumerate() {
        let (mut ours, mut theirs) = pair(suite);
        let (mut forger, mut sent) = (Forger::new(suite, &SECRET), Vec::new());
        records.iter().for_each(|(kind, content)| _ = forger.record(*kind, content));
        assert_eq!(read(&mut ours, &forger.stream, 100, &mut sent), Err(fault), "case {index}");
        let heard = read(&mut theirs, &sent, 100, &mut Vec::new()).err();
        assert_eq!(heard, alert.map(Alert), "case {index}");
        assert_eq!(ours.seal(&b"more"[..], &mut sent), Err(Ended));
    }
}

#[test]
fn no_bit_of_a_record_can_change_and_none_can_come_twice() {
    for suite in Suite::ALL {
        let secret = vec![1; if suite.cipher == Cipher::Aes256Gcm { 48 } else { 32 }];
        let fresh = || Records::new(suite, Key::derive(suite, &OURS), Key::derive(suite, &secret));
        let open = |stream: &[u8]| read(&mut fresh(), stream, 1000, &mut Vec::new());
        let record = Forger::new(suite, &secret).record(23, b"ring").stream.clone();
        assert_eq!(open(&record).unwrap(), b"ring");
        assert_eq!(open(&record.repeat(2)), Err(Fault::BadRecordMac));
        for bit in 0..record.len() * 8 {
            let mut changed = record.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(open(&changed).unwrap_or_default(), b"", "{suite:?}, bit {bit}");
        }
    }
}

#[test]
fn stream_reads_the_same_wherever_it_and_its_key_update_are_split() {
    for cut in 1..5 {
        let (first, second) = [24, 0, 0, 1, 1].split_at(cut);
        let mut forger = Forger::new(AES_128, &SECRET);
        forger.padded(23, b"ding", 7).record(23, b"").record(HANDSHAKE, first);
        forger.padded(HANDSHAKE, second, 3).next_key().record(ALERT, &[1, 90]);
        forger.record(23, b" dong").record(ALERT, &[1, 0]).record(23, b"too late");
        for split in 0..forger.stream.len() {
            let ((mut ours, _), (front, back)) = (pair(AES_128), forger.stream.split_at(split));
            let mut held = front.to_vec();
            let opened = ours.open(&mut held, &mut Vec::new()).unwrap();
            let rest = [&held[opened.used..], back].concat();
            let later = read(&mut ours, &rest, usize::MAX, &mut Vec::new()).unwrap();
            assert_eq!([&held[..opened.plaintext], &later].concat(), b"ding dong");
            assert!(ours.peer_has_ended());
        }
    }
}

#[test]
fn requests_for_a_new_key_get_one_update_before_the_next_data() {
    let ((mut ours, mut theirs), mut sent) = (pair(AES_128), Vec::new());
    let mut forger = Forger::new(AES_128, &SECRET);
    (0..3).for_each(|_| _ = forger.record(HANDSHAKE, &[24, 0, 0, 1, 1]).next_key());
    read(&mut ours, &forger.stream, 1000, &mut sent).unwrap();
    ours.seal(&b"ring"[..], &mut sent).unwrap();

    let mut expected = Forger::new(AES_128, &OURS);
    expected.record(HANDSHAKE, &[24, 0, 0, 1, 0]).next_key().record(23, b"ring");
    assert_eq!(sent, expected.stream);
    assert_eq!(read(&mut theirs, &sent, 1, &mut Vec::new()).unwrap(), b"ring");
}

#[test]
fn worn_key_is_replaced_or_else_ends_the_connection() {
    for (suite, expected) in [(AES_128, Ok(())), (TLS_12, Err(Fault::WornOut))] {
        let worn = || {
            let mut key = Key::derive(suite, &OURS);
            key.sequence = (1 << 24) - 2;
            key
        };
        let mut ours = Records::new(suite, worn(), Key::derive(suite, &SECRET));
        let mut theirs = Records::new(suite, Key::derive(suite, &SECRET), worn());
        let mut sent = Vec::new();
        ours.seal(&b"last "[..], &mut sent).unwrap();
        assert_eq!(ours.seal(&b"first"[..], &mut sent), expected);
        let heard = read(&mut theirs, &sent, 1000, &mut Vec::new()).unwrap();
        assert_eq!(heard, if expected.is_ok() { &b"last first"[..] } else { b"last " });
        let mut saved = Vec::new();
        ours.save(&mut saved);
        let sequence = &saved[5 + Key::SAVED_BYTES - 8..][..8];
        let expected: u64 = if expected.is_ok() { 1 } else { (1 << 24) - 1 };
        assert_eq!(sequence, expected.to_be_bytes());
    }
}

fn pair(suite: Suite) -> (Records, Records) {
    let key = |secret| Key::derive(suite, secret);
    (Records::new(suite, key(&OURS), key(&SECRET)), Records::new(suite, key(&SECRET), key(&OURS)))
}
