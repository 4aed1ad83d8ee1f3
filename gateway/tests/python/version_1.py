"""Plays an old process of handover version 1, and waits until the new one hangs up on it.

    version_1.py PROGRAM [ARGUMENT...]

A real one keeps its TLS clients until then, and hears no event for them.
"""

import os
import socket
import subprocess
import sys

HELLO, READY, OVERLAP, END, LOADED, COMMIT, SERVING = 1, 4, 5, 8, 9, 10, 11
PATIENCE_SECONDS = 30


def field(number: int, value: bytes = b"") -> bytes:
    return bytes([number << 3 | 2, len(value)]) + value


def frame(kind: int, body: bytes = b"") -> bytes:
    message = field(kind, body)
    return len(message).to_bytes(4) + message


def expect(link: socket.socket, expected: bytes) -> None:
    if (found := link.recv(max(len(expected), 1))) != expected:
        sys.exit(f"expected {expected!r}, got {found!r}")


def main() -> None:
    (link, their_link), (reactor, their_reactor) = socket.socketpair(), socket.socketpair()
    link.settimeout(PATIENCE_SECONDS)
    hello = bytes([8, 1]) + field(2, bytes(64)) + field(5, b"#")
    socket.send_fds(link, [frame(HELLO, hello)], [their_reactor.fileno()])
    with their_link:
        env = {**os.environ, "UPGRADING_DOORBELL": "1"}
        child = subprocess.Popen(sys.argv[1:], stdin=their_link.fileno(), env=env)
    try:
        expect(link, frame(READY))
        link.sendall(frame(OVERLAP))
        expect(link, frame(OVERLAP))
        reactor.sendall(frame(END))
        link.sendall(frame(END))
        expect(link, frame(LOADED))
        link.sendall(frame(COMMIT))
        expect(link, frame(SERVING))
        expect(link, b"")
        if child.poll() is not None:
            sys.exit("the new process has ended")
    finally:
        child.kill()
        child.wait()


if __name__ == "__main__":
    main()
