//! The gateway as its users meet it: the real binary, over real sockets. One module per behaviour.

mod support;

mod api;
mod api_http;
mod browser;
mod bus;
mod bus_outage;
mod cli;
mod closing;
mod config;
mod delivery;
mod demo;
mod framing;
mod handshake;
mod heartbeat;
mod identity;
mod keys;
mod logs;
mod operations;
mod origin;
mod renewal;
