//! The poller on real sockets.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use poller::{Epoll, Flushed, ListenOptions, Output, Poller, Received, SocketId};

type Server = Poller<Epoll, ()>;

fn pair() -> (Server, SocketId, TcpStream) {
    let options = ListenOptions { send_buffer_bytes: Some(4096) };
    let listener = poller::listen(([127, 0, 0, 1], 0).into(), 1, options).unwrap().remove(0);
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut server = Poller::new(Epoll::new(vec![listener.into()]).unwrap());
    let id = turn_until(&mut server, |server| server.accept(|| ()).unwrap());
    (server, id, client)
}

fn turn_until<T>(server: &mut Server, mut step: impl FnMut(&mut Server) -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    while Instant::now() < deadline {
        server.wait(Some(Duration::from_millis(100))).unwrap();
        if let Some(found) = step(server) {
            return found;
        }
    }
    panic!("the poller never reported what was awaited");
}

#[test]
fn one_report_yields_every_byte_and_the_end_of_the_stream_even_across_a_pause() {
    let (mut server, id, mut client) = pair();
    server.set_paused(id, true);
    client.write_all(&[7; 1000]).unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    server.wait(None).unwrap();
    assert_eq!(server.poll_readable(), None);

    server.set_paused(id, false);
    let mut total = 0;
    turn_until(&mut server, |server| {
        let id = server.poll_readable()?;
        match server.receive(id, &mut [0; 64]) {
            Received::Bytes(length) => total += length,
            Received::Closed => return Some(()),
            other => assert_eq!(other, Received::Nothing),
        }
        None
    });
    assert_eq!(total, 1000);
}

#[test]
fn a_backlog_drains_through_a_tiny_buffer_with_the_urgent_frame_at_a_boundary() {
    let (mut server, id, mut client) = pair();
    const LARGE: usize = 1 << 20;
    server.send(id, vec![b'a'; LARGE].into());
    (0..3000).for_each(|_| server.send(id, "b".into()));
    let mut outcomes = Vec::new();
    server.flush(&mut outcomes);
    assert_eq!(outcomes, [(id, Flushed::Blocked { waiting_bytes: 3000 })]);
    server.send_urgent(id, "!".into());
    server.finish(id);

    let reader = std::thread::spawn(move || {
        let mut text = String::new();
        client.read_to_string(&mut text).unwrap();
        text
    });
    turn_until(&mut server, |server| {
        server.flush(&mut outcomes);
        outcomes.contains(&(id, Flushed::CaughtUp)).then_some(())
    });
    assert!(reader.join().unwrap() == "a".repeat(LARGE) + "!" + &"b".repeat(3000));
    assert_eq!(
        server.output(),
        Output { pieces: 0, written: LARGE as u64 + 3001, dropped: 0, unsent: 0 }
    );
}

#[test]
fn a_report_of_room_does_not_keep_a_backlog_from_being_overtaken_or_discarded() {
    let (mut server, id, mut client) = pair();
    const LARGE: usize = 1 << 20;
    assert_eq!(server.accept(|| ()).unwrap(), None);
    server.send(id, vec![b'a'; LARGE].into());
    server.send(id, "b".into());
    let mut outcomes = Vec::new();
    server.flush(&mut outcomes);

    let reader = std::thread::spawn(move || std::io::read_to_string(&mut client).unwrap());
    turn_until(&mut server, |server| server.has_work().then_some(()));
    server.send_urgent(id, "!".into());
    server.discard_unsent(id);
    server.finish(id);
    turn_until(&mut server, |server| {
        server.flush(&mut outcomes);
        outcomes.contains(&(id, Flushed::CaughtUp)).then_some(())
    });
    assert_eq!(reader.join().unwrap().trim_start_matches('a'), "!");
}

#[test]
fn a_batch_has_the_same_results_by_plain_sends_and_by_io_uring() {
    for has_ring in [false, true] {
        let options = ListenOptions { send_buffer_bytes: Some(4096) };
        let listener = poller::listen(([127, 0, 0, 1], 0).into(), 1, options).unwrap().remove(0);
        let address = listener.local_addr().unwrap();
        let mut network = Epoll::new(vec![listener.into()]).unwrap();
        if has_ring && let Err(error) = network.use_io_uring() {
            eprintln!("this host has no io_uring, so the fallback is tested twice: {error}");
        }
        let mut server = Poller::new(network);
        // More than one ring's worth. The first is gone, and the second gets more than it can take.
        let mut pairs = Vec::new();
        for _ in 0..300 {
            let client = TcpStream::connect(address).unwrap();
            pairs.push((turn_until(&mut server, |server| server.accept(|| ()).unwrap()), client));
        }
        let (gone, client) = pairs.remove(0);
        socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
        drop(client);
        turn_until(&mut server, Server::poll_readable);
        server.send(gone, "x".into());

        let pieces = |index: usize| {
            vec![index.to_string().repeat(if index == 0 { 1 << 20 } else { 1 }); 1 + index % 3]
        };
        for (index, (id, _)) in pairs.iter().enumerate() {
            server.send_pieces(*id, pieces(index).into_iter().map(Into::into));
            server.finish(*id);
        }
        let (slow, mut outcomes) = (pairs[0].0, Vec::new());
        server.flush(&mut outcomes);
        let failed = Flushed::Failed(std::io::ErrorKind::ConnectionReset);
        assert_eq!(outcomes, [(gone, failed), (slow, Flushed::Blocked { waiting_bytes: 0 })]);

        let reader = std::thread::spawn(move || {
            for (index, (_, client)) in pairs.into_iter().enumerate() {
                assert!(std::io::read_to_string(client).unwrap() == pieces(index).concat());
            }
        });
        turn_until(&mut server, |server| {
            server.flush(&mut outcomes);
            outcomes.contains(&(slow, Flushed::CaughtUp)).then_some(())
        });
        reader.join().unwrap();
    }
}
