//! The least of a gateway, on tungstenite and a thread per connection, with faults to order.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jsonwebtoken::{DecodingKey, Validation};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tungstenite::protocol::{CloseFrame, Role};
use tungstenite::{Message, WebSocket};

use crate::harness::{API_KEY, SECRET};

pub struct Mock {
    pub url: String,
    pub api: String,
    state: Arc<Mutex<State>>,
}

/// Events are numbered from one as they reach a channel that has members, and so are upgrades.
#[derive(Default)]
pub struct Faults {
    pub drop: u32,
    pub repeat: u32,
    /// Held back until the next has been sent.
    pub delay: u32,
    /// Sent to every client.
    pub leak: u32,
    /// The API stands still for a second.
    pub stall: u32,
    /// How long each API call is on its way. Calls do not wait for each other meanwhile.
    pub distance: Duration,
    /// Answered 429, the first time.
    pub throttle: u32,
    /// An upgrade that is answered with this status.
    pub refuse: (u32, u16),
}

#[derive(Default)]
pub struct State {
    pub events: u32,
    pub upgrades: u32,
    pub pongs: u32,
    pub sources: Vec<IpAddr>,
    faults: Faults,
    delayed: Option<Value>,
    clients: Vec<WebSocket<TcpStream>>,
    members: HashMap<String, Vec<usize>>,
}

impl Mock {
    pub fn start(faults: Faults) -> Self {
        let state = Arc::new(Mutex::new(State { faults, ..State::default() }));
        let listen = |serve: fn(TcpStream, &Mutex<State>) -> Option<()>| {
            let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), state.clone());
            let address = listener.local_addr().unwrap();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let state = state.clone();
                    thread::spawn(move || serve(stream, &state));
                }
            });
            address
        };
        let url = format!("ws://{}/notify", listen(serve_client));
        Self { url, api: format!("http://{}", listen(serve_api)), state }
    }

    pub fn flags(&self) -> String {
        format!("--url {} --api {}", self.url, self.api)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

fn serve_client(stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut token = String::new();
    let mut socket = tungstenite::accept_hdr(stream, Gate { state, token: &mut token }).ok()?;
    let key = DecodingKey::from_secret(SECRET.as_bytes()).unwrap();
    let Ok(token) = jsonwebtoken::decode::<Value>(&token, &key, &Validation::default()) else {
        let frame = CloseFrame { code: 3500.into(), reason: "invalid token".into() };
        return socket.close(Some(frame)).ok();
    };
    {
        let mut state = state.lock();
        let (index, stream) = (state.clients.len(), socket.get_ref().try_clone().ok()?);
        state.sources.push(stream.peer_addr().ok()?.ip());
        state.clients.push(WebSocket::from_raw_socket(stream, Role::Server, None));
        let granted = token.claims["channels"].as_array().into_iter().flatten();
        let personal = format!("#{}", token.claims["sub"].as_str()?);
        for channel in granted.flat_map(Value::as_str).chain([personal.as_str()]) {
            state.members.entry(channel.into()).or_default().push(index);
        }
        socket.write(r#"{"connect":{}}"#.into()).ok()?;
        socket.send(Message::Ping("there?".into())).ok()?;
    }
    loop {
        if socket.read().ok()? == Message::Pong("there?".into()) {
            state.lock().pongs += 1;
        }
    }
}

struct Gate<'a> {
    state: &'a Mutex<State>,
    token: &'a mut String,
}

impl Callback for Gate<'_> {
    fn on_request(self, request: &Request, response: Response) -> Result<Response, ErrorResponse> {
        let mut state = self.state.lock();
        state.upgrades += 1;
        let status =
            match (request.uri().to_string().strip_prefix("/notify?token="), state.faults.refuse) {
                (None, _) => 404,
                (_, (upgrade, status)) if upgrade == state.upgrades => status,
                (Some(token), _) => {
                    *self.token = token.into();
                    return Ok(response);
                }
            };
        Err(Response::builder().status(status).body(None).unwrap())
    }
}

fn serve_api(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    loop {
        let head = reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let head: Vec<_> = head.collect();
        let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; header("content-length: ").unwrap_or("0").parse().ok()?];
        reader.read_exact(&mut body).ok()?;
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let distance = state.lock().faults.distance;
        thread::sleep(distance);
        let status = match head.first()?.split(' ').nth(1)? {
            _ if header("x-api-key: ") != Some(API_KEY) => 401,
            "/api/publish" => state.lock().publish(&body),
            "/api/batch" => {
                let commands = body["commands"].as_array()?.iter();
                commands.map(|command| state.lock().publish(&command["publish"])).max()?
            }
            _ => 404,
        };
        let response = format!("HTTP/1.1 {status} -\r\nContent-Length: 2\r\n\r\n{{}}");
        stream.write_all(response.as_bytes()).ok()?;
    }
}

impl State {
    fn publish(&mut self, request: &Value) -> u16 {
        let Some(mut members) = self.members.get(request["channel"].as_str().unwrap()).cloned()
        else {
            return 200;
        };
        self.events += 1;
        let mut pushes = vec![json!({ "pub": { "data": request["data"] } })];
        pushes.extend(self.delayed.take());
        match self.events {
            event if event == self.faults.throttle => return 429,
            event if event == self.faults.drop => pushes.clear(),
            event if event == self.faults.repeat => pushes.push(pushes[0].clone()),
            event if event == self.faults.delay => self.delayed = pushes.pop(),
            event if event == self.faults.leak => members = (0..self.clients.len()).collect(),
            event if event == self.faults.stall => thread::sleep(Duration::from_secs(1)),
            _ => {}
        }
        for member in members {
            for push in &pushes {
                // A client that has been reset stays a member, and its writes fail.
                let _ = self.clients[member].send(push.to_string().into());
            }
        }
        200
    }
}
