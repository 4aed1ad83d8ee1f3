//! The gateway as its users meet it: the real binary, over real sockets. One module per behaviour.

mod support;

mod api;
mod api_http;
mod balancers;
mod browser;
mod bus;
mod bus_outage;
mod cli;
mod client;
mod closing;
mod compression;
mod config;
mod delivery;
mod demo;
mod engine;
mod forwarding;
mod framing;
mod handshake;
mod heartbeat;
mod identity;
mod keys;
mod listeners;
mod logs;
mod notify_poll;
mod notify_sse;
mod operations;
mod origin;
mod overload;
mod reload;
mod renewal;
mod streams;
mod tls;
