//! Commands that ask something of the engine or the backend, and leave the session as it was.

use std::sync::Arc;

use super::flow::Flow;
use super::permission::{self, Action};
use super::{Context, Session};
use crate::config::ChannelOptions;
use crate::engine::{Content, Publish, Retention};
use crate::limit::{Reservation, work};
use crate::protocol::{
    Empty, Error, HistoryRequest, Publication, PublishRequest, ReplyBody, RpcRequest, RpcResult,
    payload,
};
use crate::webhook::{self, Question, Rest};

impl Session {
    pub(super) fn publish(&mut self, cx: &mut Context, request: PublishRequest) -> Flow {
        let PublishRequest { channel, data, r#type } = request;
        let options = permission::resolve(cx.settings, &channel)?;
        if r#type != 0 {
            return Err(Error::permission_denied()
                .because("map channels are not supported")
                .into());
        }
        let mut publication = Publication { data, ..Publication::default() };
        check_payload(cx, options, &publication)?;

        let Some(proxy) = cx.settings.config.publish_proxy(options) else {
            self.require(cx, Action::Publish, options, &channel)?;
            return self.publish_allowed(cx, channel, publication, Rest::default());
        };
        let question = Question {
            channel: channel.clone(),
            data: publication.data.clone(),
            ..Question::default()
        };
        self.ask(cx, proxy, question, |session, cx, outcome: Result<webhook::Outcome, Error>| {
            let answer = outcome??.unwrap_or_default();
            if !answer.claims.data.is_empty() {
                publication.data = answer.claims.data;
            }
            session.publish_allowed(cx, channel, publication, answer.rest)
        })
    }

    pub(super) fn presence(
        &mut self,
        cx: &mut Context,
        channel: String,
        counts_only: bool,
    ) -> Flow {
        let options = permission::resolve(cx.settings, &channel)?;
        if !options.presence {
            return Err(Error::not_available().into());
        }
        self.require(cx, Action::Presence, options, &channel)?;
        let node = cx.node.clone();
        let read = async move {
            let (result, mut reservation) =
                node.engine.read_presence(&node.limits.replies, &channel).await?;
            let work = work::of_fanout(result.presence.len() as u32);
            let reply = if counts_only {
                reservation.shrink_to(0);
                ReplyBody::PresenceStats((&result).into())
            } else {
                ReplyBody::Presence(result)
            };
            Ok((reply, reservation, work))
        };
        self.reply_after_reading(cx, read)
    }

    pub(super) fn history(&mut self, cx: &mut Context, request: HistoryRequest) -> Flow {
        let HistoryRequest { channel, limit, since, reverse } = request;
        let options = permission::resolve(cx.settings, &channel)?;
        let retention =
            Retention::of(options, &cx.settings.config).ok_or_else(Error::not_available)?;
        self.require(cx, Action::History, options, &channel)?;
        let limit = usize::try_from(limit)
            .unwrap_or(usize::MAX)
            .min(cx.settings.config.client.history_max_publication_limit);
        let node = cx.node.clone();
        let read = async move {
            let (replies, since) = (&node.limits.replies, since.as_deref());
            let (result, reservation) = node
                .engine
                .read_history(replies, &channel, retention, since, limit, reverse)
                .await?;
            Ok((ReplyBody::History(result), reservation, 0))
        };
        self.reply_after_reading(cx, read)
    }

    pub(super) fn rpc(&mut self, cx: &mut Context, request: RpcRequest) -> Flow {
        let (config, RpcRequest { method, data }) = (&cx.settings.config, request);
        let rpc = &config.rpc;
        if rpc.ping.enabled && method == rpc.ping.method {
            return cx.reply(ReplyBody::Rpc(RpcResult::default()));
        }
        if !rpc.all().any(|options| options.proxy_enabled) {
            return Err(if rpc.ping.enabled {
                Error::method_not_found()
            } else {
                Error::not_available()
            }
            .into());
        }
        let options = match method.split_once(rpc.namespace_boundary.as_str()) {
            Some((name, _)) => rpc
                .namespaces
                .iter()
                .find(|options| options.name == name)
                .ok_or_else(Error::method_not_found)?,
            None => &rpc.without_namespace,
        };
        let proxy = config.rpc_proxy(options).ok_or_else(Error::not_available)?;
        self.ask(
            cx,
            proxy,
            Question { method, data, ..Question::default() },
            |_, cx, outcome: Result<webhook::Outcome, Error>| {
                let data = outcome??.map(|answer| answer.claims.data).unwrap_or_default();
                cx.reply(ReplyBody::Rpc(RpcResult { data }))
            },
        )
    }

    fn publish_allowed(
        &mut self,
        cx: &mut Context,
        channel: String,
        publication: Publication,
        rest: Rest,
    ) -> Flow {
        if !cx.node.has_room() {
            return Err(Error::too_many_requests().into());
        }
        let options = cx.settings.options(&channel)?;
        let Rest { skip_history, tags, idempotency_key, version, version_epoch, .. } = rest;
        let subscription = self.subscription_named(cx, &channel).map(|found| found.channel());
        let info = Some(Box::new(self.client_info(cx, subscription)));
        let publication = Publication { info, tags, version, ..publication };
        check_payload(cx, options, &publication)?;
        let content =
            Arc::new(Content { publication, skip_history, idempotency_key, version_epoch });
        cx.spend(work::of_fanout(cx.node.hub.members(&channel)));
        let batch = [Publish::new(channel.into(), content, options, &cx.settings.config)?];
        let engine = cx.node.engine.clone();
        let publish = async move { engine.publish(&batch).await.remove(0) };
        self.after(cx, publish, |_, cx, published: Result<_, Error>| {
            published?;
            cx.reply(ReplyBody::Publish(Empty {}))
        })
    }

    fn require(
        &self,
        cx: &Context,
        action: Action,
        options: &ChannelOptions,
        channel: &str,
    ) -> Result<(), Error> {
        let subscribed = self.subscription_named(cx, channel).is_some();
        let allowed =
            permission::may(action, cx.settings, options, channel, &self.user(cx), subscribed);
        allowed.then_some(()).ok_or_else(Error::permission_denied)
    }

    /// `read` gives the reply, the memory that was set aside for it, and the work beyond its size.
    fn reply_after_reading(
        &mut self,
        cx: &mut Context,
        read: impl Future<Output = Result<(ReplyBody, Reservation, u32), Error>> + Send + 'static,
    ) -> Flow {
        self.after(cx, read, |_, cx, read: Result<_, Error>| {
            let (reply, reservation, work) = read?;
            cx.reply(reply)?;
            cx.spend(work);
            cx.hold_until_sent(reservation);
            Ok(())
        })
    }
}

fn check_payload(
    cx: &Context,
    options: &ChannelOptions,
    publication: &Publication,
) -> Result<(), Error> {
    let is_json = payload::check_json(&publication.data).is_ok();
    cx.settings
        .check_payload(options, publication, is_json)
        .inspect_err(|_| _ = cx.node.metrics.client_invalid.inc())
}
