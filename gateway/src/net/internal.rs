//! The internal port, and how its callers are moved on to a new process.

use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use axum::Router;
use axum::serve::Listener;
use bytes::Bytes;
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tower::ServiceExt;

/// A connection between two requests, with what has been read of the next.
pub struct IdleConnection {
    pub socket: OwnedFd,
    pub input: Bytes,
}

/// Begins when another process takes this one's place. Idle connections are then sent there.
#[derive(Clone)]
pub struct Retirement(pub watch::Receiver<Option<mpsc::Sender<IdleConnection>>>);

/// Tells the internal port that this process has been replaced.
pub type Retired = watch::Sender<Option<mpsc::Sender<IdleConnection>>>;

impl Retirement {
    pub async fn begun(mut self) -> mpsc::Sender<IdleConnection> {
        let successor = self.0.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        if let Some(successor) = successor { successor } else { std::future::pending().await }
    }
}

/// Serves new callers until retirement, and those `inherited` for as long as they come. It ends
/// when all have left or been passed on.
pub async fn serve(
    mut listener: TcpListener,
    mut inherited: mpsc::Receiver<IdleConnection>,
    router: Router,
    retirement: Retirement,
) {
    let mut callers = JoinSet::new();
    let serve = |caller| serve_one(caller, router.clone(), retirement.clone());
    loop {
        let caller = tokio::select! {
            biased;
            _ = retirement.clone().begun() => break,
            Some(_) = callers.join_next() => continue,
            Some(caller) = inherited.recv() => caller,
            (stream, _) = Listener::accept(&mut listener) => match stream.into_std() {
                Ok(stream) => IdleConnection { socket: stream.into(), input: Bytes::new() },
                Err(_) => continue,
            },
        };
        callers.spawn(serve(caller));
    }
    drop(listener);
    while let Some(caller) = inherited.recv().await {
        callers.spawn(serve(caller));
    }
    callers.join_all().await;
}

/// Closing an idle connection would fail its caller's next request, so it is passed on. One that
/// is in a request is told to close by its answer.
async fn serve_one(caller: IdleConnection, router: Router, retirement: Retirement) -> Result<()> {
    let (reader, writer) = TcpStream::from_std(caller.socket.into())?.into_split();
    let stream =
        TokioIo::new(tokio::io::join(std::io::Cursor::new(caller.input).chain(reader), writer));
    let (is_idle, is_new) = (&AtomicBool::new(true), &AtomicBool::new(true));
    let service = hyper::service::service_fn(|request: http::Request<_>| {
        is_idle.store(false, Relaxed);
        is_new.store(false, Relaxed);
        let answered = |_: &_| is_idle.store(retirement.0.borrow().is_none(), Relaxed);
        Box::pin(router.clone().oneshot(request).inspect(answered))
    });
    let mut connection = http1::Builder::new().serve_connection(stream, service);
    let successor = tokio::select! {
        biased;
        successor = retirement.clone().begun() => successor,
        ended = &mut connection => return Ok(ended?),
    };
    // On a new connection there is no answer to finish, and hyper would wait for the first request.
    if !is_new.load(Relaxed) {
        Pin::new(&mut connection).graceful_shutdown();
        poll_fn(|context| connection.poll_without_shutdown(context)).await?;
    }
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    if is_idle.load(Relaxed) {
        let (reader, writer) = io.into_inner().into_inner();
        let (unread, reader) = reader.into_inner();
        let input = [&read_buf[..], bytes::Buf::chunk(&unread)].concat().into();
        let socket = reader.reunite(writer)?.into_std()?.into();
        let _ = successor.send(IdleConnection { socket, input }).await;
    }
    Ok(())
}
