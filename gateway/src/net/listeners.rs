//! The sockets that the process listens on.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::{Context, Result};
use poller::ListenOptions;

use super::Options;

/// Each set of listeners, under a name made of the settings that it came from.
pub type Named = Vec<(String, Vec<OwnedFd>)>;

pub struct Listeners {
    /// For each reactor, its share of every public address.
    pub public: Vec<Vec<OwnedFd>>,
    pub internal: Option<TcpListener>,
    pub grpc: Option<TcpListener>,
    /// Duplicates of them all, for the next process.
    pub named: Named,
}

impl Listeners {
    /// Takes from `old` those whose settings are the same, since closing a listener would
    /// reset the connections queued on it. `grpc` is that API's host, and its port if it is on.
    pub fn bind(options: &Options, grpc: (&str, Option<u16>), mut old: Named) -> Result<Self> {
        let mut named = Named::new();
        let mut listen = |name: String, bind: &dyn Fn() -> Result<Vec<OwnedFd>>| {
            let listeners = match old.iter().position(|(found, _)| *found == name) {
                Some(index) => old.remove(index).1,
                None => bind()?,
            };
            named.push((name, listeners.iter().map(OwnedFd::try_clone).collect::<Result<_, _>>()?));
            anyhow::Ok(listeners)
        };

        let (server, shares) = (&options.server, options.runtime.reactors.get());
        let options =
            ListenOptions { send_buffer_bytes: Some(options.core.limits.socket_send_buffer) };
        let (host, port) = (&server.address, server.port);
        let main = listen(format!("public {host} {port}"), &|| tcp(host, port, shares, options))?;
        let mut public: Vec<_> = main.into_iter().map(|listener| vec![listener]).collect();
        for address in &server.extra_addresses {
            let listeners = listen(format!("extra {address}"), &|| extra(address, shares, options))
                .with_context(|| format!("http_server.extra_addresses: {address:?}"))?;
            public.iter_mut().zip(listeners).for_each(|(own, listener)| own.push(listener));
        }

        let mut single = |kind: &str, host: &str, port: Option<u16>| {
            let Some(port) = port else { return Ok(None) };
            let bind = || tcp(host, port, 1, ListenOptions::default());
            anyhow::Ok(listen(format!("{kind} {host} {port}"), &bind)?.pop().map(TcpListener::from))
        };
        let host = if server.internal_address.is_empty() { host } else { &server.internal_address };
        let internal = single("internal", host, server.separate_internal_port())?;
        Ok(Self { public, internal, grpc: single("grpc", grpc.0, grpc.1)?, named })
    }

    /// The address of `http_server.port`.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(rustix::net::getsockname(&self.public[0][0])?.try_into()?)
    }
}

fn extra(address: &str, shares: usize, options: ListenOptions) -> Result<Vec<OwnedFd>> {
    let Some(path) = address.strip_prefix("unix:") else {
        let listeners = poller::listen(address.parse()?, shares, options)?;
        tracing::info!(extra_address = %listeners[0].local_addr()?, "listening");
        return Ok(listeners.into_iter().map(Into::into).collect());
    };
    // A socket's file outlives its process. One that nobody answers on is a leftover.
    let is_socket = std::fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_refused = |error: std::io::Error| error.kind() == std::io::ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).is_err_and(is_refused) {
        std::fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    listener.set_nonblocking(true)?;
    (0..shares).map(|_| Ok(listener.try_clone()?.into())).collect()
}

fn tcp(host: &str, port: u16, shares: usize, options: ListenOptions) -> Result<Vec<OwnedFd>> {
    let host = if host.is_empty() { "0.0.0.0" } else { host.trim_matches(['[', ']']) };
    let bind = || {
        let address = (host, port).to_socket_addrs()?.next().context("the name has no address")?;
        anyhow::Ok(poller::listen(address, shares, options)?.into_iter().map(Into::into).collect())
    };
    bind().with_context(|| format!("cannot listen on {host} port {port}"))
}
