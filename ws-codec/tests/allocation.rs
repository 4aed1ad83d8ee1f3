//! What the codec asks of the allocator, counted.

use allocation_counter::measure;
use ws_codec::{ClientHandshake, Decoder, Opcode, Request, Role, Rules, write_close, write_frame};

#[test]
fn an_upgrade_allocates_nothing_on_either_side() {
    let cookie = "x".repeat(16_000);
    let (mut sent, mut answer) = (Vec::with_capacity(20_000), Vec::with_capacity(256));
    let allocations = measure(|| {
        let client = ClientHandshake::new([7; 16]);
        client.write_request("a.example", "/notify?token=t", &[("Cookie", &cookie)], &mut sent);
        let request = Request::parse(&sent).unwrap().unwrap();
        assert_eq!((request.query(), request.header("cookie")), ("token=t", Some(cookie.as_ref())));
        request.upgrade().unwrap().write_response(Some("chat"), None, &mut answer);
        assert_eq!(client.read_response(&answer), Ok(Some(answer.len())));
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn whole_frames_allocate_nothing() {
    let mut wire = Vec::with_capacity(100_000);
    let allocations = measure(|| {
        write_frame(Opcode::Text, "привет".as_bytes(), MASK, &mut wire);
        write_frame(Opcode::Binary, &[7; 70_000], MASK, &mut wire);
        write_frame(Opcode::Ping, b"ping", MASK, &mut wire);
        write_frame(Opcode::Pong, b"", MASK, &mut wire);
        write_close(Some((1000, "bye")), MASK, &mut wire);
        assert_eq!(count_events(&mut Decoder::default(), &mut wire), 5);
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn a_split_frame_holds_what_the_decoder_reports_and_nothing_once_it_ends() {
    for cut in [1, 5, 8, 500] {
        let mut wire = Vec::new();
        write_frame(Opcode::Binary, &[7; 1000], MASK, &mut wire);
        let (first, second) = wire.split_at_mut(cut);
        let mut decoder = Decoder::default();

        let held = measure(|| assert_eq!(count_events(&mut decoder, first), 0)).bytes_current;
        assert_eq!(held, decoder.buffered_bytes() as i64);
        let change = measure(|| assert_eq!(count_events(&mut decoder, second), 1)).bytes_current;
        assert!(held > 0 && change == -held, "{held} bytes held, then {change}");
    }
}

fn count_events(decoder: &mut Decoder, mut input: &mut [u8]) -> usize {
    let rules = Rules::new(Role::Server, 1 << 20);
    std::iter::from_fn(|| decoder.decode(&mut input, &rules).unwrap()).count()
}

const MASK: Option<[u8; 4]> = Some([1, 2, 3, 4]);
