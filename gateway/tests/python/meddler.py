"""Stands between the two processes of an upgrade, and spoils it.

    meddler.py HOW PROGRAM [ARGUMENT...]

HOW is the message at which the new process is killed, `stall` to withhold its `loaded`,
`hang` to withhold the commit, or `version` to change the version in the greeting.
"""

import select
import socket
import subprocess
import sys

KINDS = {"ready": 4, "overlap": 5, "store": 7, "loaded": 9, "commit": 10}
WITHHELD = {"stall": KINDS["loaded"], "hang": KINDS["commit"]}
HELLO = 1
KILLED = 9


def meddle(how: str, old: socket.socket, new: socket.socket) -> int:
    """Passes messages on until it is time to kill, and returns the exit status."""
    while True:
        source = select.select([old, new], [], [])[0][0]
        length, descriptors, _, _ = socket.recv_fds(source, 4, 253)
        if not length:
            return 1
        body = source.recv(int.from_bytes(length), socket.MSG_WAITALL)
        kind = body[0] >> 3
        if kind == KINDS.get(how):
            return KILLED
        if how == "version" and kind == HELLO:
            body = body.replace(bytes([8, 2]), bytes([8, 99]), 1)
        if kind != WITHHELD.get(how):
            socket.send_fds(new if source is old else old, [length + body], descriptors)
        for descriptor in descriptors:
            socket.close(descriptor)


def main() -> int:
    ours, theirs = socket.socketpair()
    with theirs:
        child = subprocess.Popen(sys.argv[2:], stdin=theirs.fileno())
    try:
        return meddle(sys.argv[1], socket.socket(fileno=socket.dup(0)), ours)
    finally:
        child.kill()
        child.wait()


if __name__ == "__main__":
    sys.exit(main())
