//! The API's commands for a user's connections.

use std::sync::Arc;

use siphasher::sip::SipHasher13;

use super::admit::take_replay;
use super::attach::{Attached, Joining};
use super::expiry::Lapse;
use super::flow::Flow;
use super::resume::push_marked;
use super::{Context, Extras, Options, Outcome, Session, Subscription};
use crate::auth::Claims;
use crate::hub::Order;
use crate::ops::throttled;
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
            return if request.sid.as_ref().is_some_and(|sid| !self.has_sid(sid))
                || request.whitelist.contains(&cx.client_id())
            {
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
            Control::Disconnect(_) | Control::Resync(_) => Ok(()),
        })
    }

    /// Fails if the identity has been revoked. The session must be in the hub by now, so that a
    /// revocation that is not here yet will find it there.
    pub(super) fn take_identity(
        &mut self,
        cx: &Context,
        claims: &Claims,
        is_token: bool,
    ) -> Result<(), Disconnect> {
        if !cx.node.revocations.is_complete() {
            return Err(Disconnect::internal_error());
        }
        if cx.node.revocations.bars(claims, is_token, cx.now()) {
            throttled!(info, "refused a client: its session or token has been revoked");
            return Err(Disconnect::invalid_token());
        }
        if !claims.sid.is_empty() {
            self.general().sid = digest(&claims.sid);
        }
        Ok(())
    }

    fn has_sid(&self, sid: &str) -> bool {
        matches!(self.extras.as_deref(), Some(Extras::General(ours)) if ours.sid == digest(sid))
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
            // The backend asked for it, so it is no verdict on the client, which starts afresh.
            throttled!(warn, "cannot subscribe a client that is at client.channel_limit");
            return Err(Disconnect::insufficient_state().into());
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

/// It has only to tell one user's sessions apart.
fn digest(sid: &str) -> u64 {
    SipHasher13::new().hash(sid.as_bytes()).max(1)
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
