//! Questions about a client that the backend answers, over HTTP or over gRPC.

#[cfg(feature = "grpc")]
mod grpc;
mod http;

use anyhow::{Context, Result, ensure};
use doorbell_cluster::tls::client_config;
use doorbell_core::options::{ClientTls, Options, Proxy};
use doorbell_core::session::{BackendResult, WebhookCall};
use doorbell_core::{Disconnect, Error, Fault};
use reqwest::Client;

use super::{Backend, outbound};

/// The clients of the webhooks that cannot use the common one. They are made with the settings, so
/// a reload reads their certificates again.
pub struct WebhookClients(Vec<(Dialing, Client)>);

/// How a client connects.
#[derive(Default, PartialEq)]
struct Dialing {
    is_grpc: bool,
    tls: Option<ClientTls>,
}

impl Backend {
    pub(super) async fn call_webhook(&self, call: WebhookCall) -> BackendResult {
        let (client, user) = (call.client.clone(), call.user.clone().unwrap_or_default());
        let (timeout, is_for_stranger) = (call.proxy.timeout, call.user.is_none());
        let answer = self.outbound.in_turn(timeout, is_for_stranger, self.ask(call)).await;
        self.count("a webhook", &client, &user, answer).ok_or_else(Error::internal)?
    }

    /// An outer error is a failure to get any answer.
    async fn ask(&self, call: WebhookCall) -> Result<BackendResult> {
        let (options, dialing) = (self.options.get(), Dialing::of(&call.proxy));
        let client = match options.webhook_clients.find(&dialing) {
            _ if dialing == Dialing::default() => self.outbound.client()?,
            own => own.context("a reload has changed this webhook")?,
        };
        // Most calls have to wait for their turn, and should be small until then.
        let mut answer = match dialing.is_grpc {
            #[cfg(feature = "grpc")]
            true => Box::pin(grpc::ask(client, call)).await?,
            _ => Box::pin(http::ask(client, call)).await?,
        };
        match &mut answer {
            Ok(Some(granted)) => granted.claims.decode_base64()?,
            Err(Fault::Disconnect(Disconnect { code, .. })) => {
                ensure!(Disconnect::CODES.contains(code), "{code} is not a disconnect code")
            }
            _ => {}
        }
        Ok(answer)
    }
}

impl WebhookClients {
    pub fn new(options: &Options) -> Result<Self> {
        let mut clients = Self(Vec::new());
        for dialing in options.later_proxies().chain(options.connect_proxy()).map(Dialing::of) {
            if dialing != Dialing::default() && clients.find(&dialing).is_none() {
                let key =
                    if dialing.is_grpc { "a webhook's grpc.tls" } else { "a webhook's http.tls" };
                let client = dialing.client().context(key)?;
                clients.0.push((dialing, client));
            }
        }
        Ok(clients)
    }

    fn find(&self, dialing: &Dialing) -> Option<&Client> {
        self.0.iter().find(|(other, _)| other == dialing).map(|(_, client)| client)
    }
}

impl Dialing {
    fn of(proxy: &Proxy) -> Self {
        let is_grpc = proxy.grpc_address().is_some();
        let tls = if is_grpc { &proxy.grpc.tls } else { &proxy.http.tls };
        Self { is_grpc, tls: tls.is_on().then(|| tls.clone()) }
    }

    fn client(&self) -> Result<Client> {
        let (builder, protocol) = match self.is_grpc {
            #[cfg(feature = "grpc")]
            true => (grpc::configure(outbound::builder()), "h2"),
            _ => (outbound::builder().http1_only(), "http/1.1"),
        };
        let Some(tls) = &self.tls else { return Ok(builder.tls_certs_only([]).build()?) };
        let mut config = client_config(tls)?;
        config.alpn_protocols = vec![protocol.into()];
        Ok(builder.tls_backend_preconfigured(config).build()?)
    }
}
