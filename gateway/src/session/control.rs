//! The API's commands for a user's connections.

use std::sync::Arc;

use super::attach::{Attached, Joining};
use super::connect::take_replay;
use super::expiry::Lapse;
use super::flow::Flow;
use super::resume::push_marked;
use super::{Context, Options, Outcome, Session, Subscription};
use crate::auth::Claims;
use crate::hub::Order;
use crate::protocol::api::{self, Control};
use crate::protocol::{
    Disconnect, Error, Expiry, Format, Push, PushBody, SubscribePush, SubscribeRequest,
    SubscribeResult, Unsubscribe,
};

impl Session {
    pub(super) fn handle_order(&mut self, cx: &mut Context, order: &Arc<Order>) -> Outcome {
        let addressee = order.control.addressee();
        let is_ours =
            |given: &str, ours: fn(&Context) -> String| given.is_empty() || given == ours(cx);
        if !is_ours(addressee.client, |cx| cx.client_id())
            || !is_ours(addressee.session, |cx| cx.session_id())
        {
            return Ok(());
        }
        // This alone does not wait its turn.
        if let Control::Disconnect(request) = &order.control {
            return if request.whitelist.contains(&cx.client_id()) {
                Ok(())
            } else {
                Err(farewell(request))
            };
        }
        let order = order.clone();
        self.run_in_turn(cx, move |session, cx| match &order.control {
            _ if !session.is_admitted() => Ok(()),
            Control::Subscribe(request) => session.subscribe_by_order(cx, request),
            Control::Unsubscribe(request) => {
                let found = session.subscription_named(cx, &request.channel);
                let stays = |found: &Subscription| {
                    cx.format == Format::Notify && session.own == Some(found.channel())
                };
                if let Some(subscription) = found.filter(|found| !stays(found)) {
                    session.unsubscribe(cx, subscription, Unsubscribe::by_server());
                }
                Ok(())
            }
            Control::Refresh(request) => session.refresh_by_order(cx, request),
            Control::Disconnect(_) => Ok(()),
        })
    }

    /// Makes subscriptions that the client did not ask for, and tells it of each.
    pub(super) fn subscribe_unasked(&mut self, cx: &mut Context, joinings: Vec<Joining>) -> Flow {
        self.attach(cx, joinings, |session, cx, attached: Result<Attached, Error>| {
            let mut attached = attached?;
            let mut cursor = session.cursor_before(cx, &attached);
            let replay = take_replay(&mut attached);
            for (channel, result) in attached {
                let SubscribeResult { recoverable, epoch, offset, positioned, data, .. } = result;
                cx.push(Push::new(
                    channel,
                    PushBody::Subscribe(SubscribePush {
                        recoverable,
                        epoch,
                        offset,
                        positioned,
                        data,
                    }),
                ));
            }
            replay.into_iter().for_each(|push| push_marked(cx, &mut cursor, push));
            Ok(())
        })
    }

    fn subscribe_by_order(&mut self, cx: &mut Context, request: &api::Subscribe) -> Flow {
        let api::Subscribe {
            channel,
            expire_at,
            info,
            b64info,
            data,
            b64data,
            recover_since,
            r#override,
            ..
        } = request.clone();
        let mut grant = Claims {
            expire_at: Some(expire_at as f64),
            info,
            b64info,
            data,
            b64data,
            r#override,
            ..Claims::default()
        };
        let (Ok(()), Ok(lapse)) = (grant.decode_base64(), Lapse::of(grant.expiry(), cx.now()))
        else {
            return Ok(());
        };
        // Leaving and joining again would lose the events in between.
        if self.subscription_named(cx, &channel).is_some() {
            self.extend_subscription(cx, &channel, &grant, lapse);
            return Ok(());
        }
        if self.subscriptions().count() >= cx.settings.config.client.channel_limit {
            return Err(Disconnect::channel_limit().into());
        }
        let resume = recover_since.map(|since| {
            Box::new(SubscribeRequest {
                recover: true,
                offset: since.offset,
                epoch: since.epoch,
                ..SubscribeRequest::default()
            })
        });
        let joining = Joining::server_side(cx, channel, grant, resume, Options::empty())?;
        self.subscribe_unasked(cx, vec![joining])
    }

    fn refresh_by_order(&mut self, cx: &mut Context, request: &api::Refresh) -> Flow {
        let claims = Claims {
            expire_at: Some(request.expire_at as f64),
            info: request.info.clone(),
            ..Claims::default()
        };
        let lapse = Lapse::of(claims.expiry(), cx.now())
            .ok()
            .filter(|_| !request.expired)
            .ok_or_else(Disconnect::expired)?;
        self.extend(cx, &claims, lapse);
        cx.push(PushBody::Refresh(Expiry::after(lapse.ttl)));
        Ok(())
    }
}

fn farewell(request: &api::DisconnectUser) -> Disconnect {
    match request.disconnect.as_deref() {
        None => Disconnect::forced(),
        // The JavaScript SDK obeys a final code only if it comes with a reason.
        Some(given) if given.reason.is_empty() => {
            Disconnect { code: given.code, ..Disconnect::forced() }
        }
        Some(given) => given.clone(),
    }
}
