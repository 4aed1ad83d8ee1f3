//! A response that goes on: server-sent events, lines of JSON, or Protobuf.

use std::io::{BufRead, BufReader, Read};

use reqwest::blocking::{RequestBuilder, Response};

use super::Value;

pub struct Events {
    body: BufReader<Response>,
    is_sse: bool,
    /// What a browser would send as `Last-Event-ID`.
    pub last_id: String,
}

impl Events {
    /// Sends the request, which must get 200.
    #[track_caller]
    pub fn open(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text());
        let is_sse = response.headers()["content-type"] == "text/event-stream; charset=utf-8";
        Self { body: BufReader::new(response), is_sse, last_id: String::new() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.body.get_ref().headers().get(name).map(|value| value.to_str().unwrap())
    }

    /// The next message, which may be a heartbeat. It must be one line of JSON.
    #[track_caller]
    pub fn message(&mut self) -> Value {
        let mut line = self.line();
        if self.is_sse {
            if let Some(id) = line.strip_prefix("id: ") {
                self.last_id = id.to_owned();
                line = self.line();
            }
            line = line.strip_prefix("data: ").unwrap_or_else(|| panic!("got {line:?}")).to_owned();
            assert_eq!(self.line(), "", "a blank line ends an event");
        }
        serde_json::from_str(&line).unwrap()
    }

    /// The part at a JSON pointer of the next message that is not a heartbeat.
    #[track_caller]
    pub fn expect(&mut self, pointer: &str) -> Value {
        let mut messages = std::iter::repeat_with(|| self.message()).take(100);
        let message = messages.find(|message| message != &super::json!({})).unwrap();
        message.pointer(pointer).unwrap_or_else(|| panic!("no {pointer} in {message}")).clone()
    }

    #[track_caller]
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.body.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    pub fn expect_end(&mut self) {
        assert_eq!(self.body.fill_buf().unwrap(), b"");
    }

    #[track_caller]
    fn line(&mut self) -> String {
        let mut line = String::new();
        self.body.read_line(&mut line).unwrap();
        assert!(!line.contains('\r'), "a browser ends a line at CR too: {line:?}");
        line.strip_suffix('\n').expect("the stream goes on").to_owned()
    }
}
