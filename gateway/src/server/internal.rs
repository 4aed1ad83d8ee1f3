//! The internal port, and how its callers are moved on to a new process.

use std::net::SocketAddr;
use std::time::Duration;

use axum::response::Response;
use axum::serve::Listener;
use axum::{Router, middleware};
use http::{HeaderValue, header};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// Becomes true when another process has taken this one's place.
#[derive(Clone)]
pub struct Retirement(pub watch::Receiver<bool>);

impl Retirement {
    pub async fn begun(mut self) {
        if self.0.wait_for(|&retired| retired).await.is_err() {
            std::future::pending().await
        }
    }
}

/// Serves until retirement, and then until the callers have left.
///
/// Closing a connection that is in use could lose a request that is on its way. So each is told to
/// close by its next answer, and only those that stay quiet are closed from here.
pub async fn serve(listener: TcpListener, router: Router, retirement: Retirement) {
    let retired = retirement.0.clone();
    let router = router.layer(middleware::map_response(move |mut response: Response| {
        if *retired.borrow() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        async { response }
    }));
    let listener = Retiring { listener: Some(listener), retirement: retirement.clone() };
    let quiet = async {
        retirement.begun().await;
        tokio::time::sleep(LAST_KEEP_ALIVE).await;
    };
    let _ = axum::serve(listener, router).with_graceful_shutdown(quiet).await;
}

struct Retiring {
    listener: Option<TcpListener>,
    retirement: Retirement,
}

impl Listener for Retiring {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        if let Some(listener) = &mut self.listener {
            tokio::select! {
                biased;
                () = self.retirement.clone().begun() => {}
                accepted = Listener::accept(listener) => return accepted,
            }
        }
        self.listener = None;
        std::future::pending().await
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.as_ref().ok_or(std::io::ErrorKind::NotConnected)?.local_addr()
    }
}

const LAST_KEEP_ALIVE: Duration = Duration::from_secs(2);
