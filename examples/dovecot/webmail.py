"""Stands in for a webmail that has cookie sessions. It asks for no password.

Doorbell needs two things of it: `whoami`, and the call in `log_out`.
"""

import json
import re
import secrets
import time
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from imaplib import IMAP4
from pathlib import Path
from urllib.parse import parse_qs

ADDRESS = ("127.0.0.1", 8080)
DOORBELL = "127.0.0.1:8000"
API_KEY = "change-this-api-key"
IMAP = ("127.0.0.1", 1143)
SESSION_SECONDS = 24 * 60 * 60
# Everyone may read this mailbox.
SHARED_MAILBOX = "support@example.com"


@dataclass
class Session:
    user: str
    sid: str
    expires: float


# By the cookie's value.
sessions: dict[str, Session] = {}


class Webmail(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        match self.path:
            case "/":
                self.send_file("inbox.html" if self.session() else "login.html")
            case "/inbox.js":
                self.send_file("inbox.js", "text/javascript")
            case "/folders" if session := self.session():
                self.answer(HTTPStatus.OK, {"Content-Type": "application/json"})
                self.wfile.write(json.dumps(read_folders(session.user)).encode())
            case "/whoami":
                self.whoami()
            case _:
                self.answer(HTTPStatus.NOT_FOUND, {})

    def do_POST(self) -> None:
        match self.path:
            case "/login":
                self.log_in()
            case "/logout":
                self.log_out()
            case _:
                self.answer(HTTPStatus.NOT_FOUND, {})

    def whoami(self) -> None:
        if session := self.session():
            who = {"X-User": session.user, "X-Session-Id": session.sid}
            self.answer(HTTPStatus.OK, who | {"X-Channels": f"#{SHARED_MAILBOX}"})
        else:
            self.answer(HTTPStatus.UNAUTHORIZED, {})

    def log_in(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        user = form.get("user", [""])[0].lower()
        if not (user and user.isascii() and user.isprintable()):
            self.send_error(HTTPStatus.BAD_REQUEST, "The address must be printable ASCII")
            return
        cookie = secrets.token_urlsafe()
        sessions[cookie] = Session(user, secrets.token_urlsafe(), time.time() + SESSION_SECONDS)
        self.go_home(cookie, SESSION_SECONDS)

    def log_out(self) -> None:
        if session := sessions.pop(self.cookie(), None):
            until = int(time.time()) + SESSION_SECONDS
            body = json.dumps({"user": session.user, "sid": session.sid, "revoke_until": until})
            doorbell = HTTPConnection(DOORBELL, timeout=10)
            doorbell.request("POST", "/api/disconnect", body, {"X-API-Key": API_KEY})
            self.log_message("Doorbell answers %s", doorbell.getresponse().read().decode())
        self.go_home("", 0)

    def session(self) -> Session | None:
        session = sessions.get(self.cookie())
        return session if session and time.time() < session.expires else None

    def cookie(self) -> str:
        found = SimpleCookie(self.headers.get("Cookie", "")).get("session")
        return found.value if found else ""

    def go_home(self, cookie: str, seconds: int) -> None:
        setting = f"session={cookie}; Max-Age={seconds}; HttpOnly; SameSite=Lax"
        self.answer(HTTPStatus.SEE_OTHER, {"Location": "/", "Set-Cookie": setting})

    def send_file(self, name: str, kind: str = "text/html") -> None:
        self.answer(HTTPStatus.OK, {"Content-Type": f"{kind}; charset=utf-8"})
        self.wfile.write(Path(__file__).with_name(name).read_bytes())

    def answer(self, status: HTTPStatus, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def read_folders(user: str) -> list[dict[str, str | int]]:
    """The counts of the user's own folders. It leaves out those whose names IMAP has to encode."""
    folders: list[dict[str, str | int]] = []
    with IMAP4(*IMAP) as imap:
        imap.login(user, "trial")
        for name in re.findall(r'"/" "?([\w ./-]+)"?\'', str(imap.list()[1])):
            status = str(imap.status(f'"{name}"', "(MESSAGES UNSEEN)")[1])
            if found := re.search(r"MESSAGES (\d+) UNSEEN (\d+)", status):
                folders.append({"folder": name, "messages": int(found[1]), "unseen": int(found[2])})
    return folders


ThreadingHTTPServer(ADDRESS, Webmail).serve_forever()
