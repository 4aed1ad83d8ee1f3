//! A session as plain data, for the process that takes its connection over.

use http::{HeaderName, HeaderValue};

use super::{Context, Extras, Options, Rare, Session, State, Subscription};
use crate::protocol::{Cursor, Position, handover as saved};
use crate::webhook::{self, Headers};

impl Session {
    /// Work that is under way is not plain data, so what a busy session gives is fit only for closing.
    pub fn save(&self, cx: &Context) -> saved::Session {
        let own = self.own.and_then(|own| self.record(own));
        let others =
            self.listed().iter().copied().filter(|found| Some(found.channel()) != self.own);
        let subscription = |found: Subscription| saved::Subscription {
            channel: cx.node.hub.name(found.channel()).into(),
            options: found.options.bits().into(),
            offset: found.position.offset,
            epoch: found.position.epoch,
            expires: found.expires,
            info: (self.rare().and_then(|rare| rare.channel_info.get(&found.channel())).cloned())
                .unwrap_or_default(),
        };
        let usual = saved::Session {
            state: self.state.bits().into(),
            subscriptions: own.into_iter().chain(others).map(subscription).collect(),
            expires: self.expires,
            is_owed_resync: self.gaps_known != cx.node.hub.gaps() as u16,
            sid: match self.extras.as_deref() {
                Some(Extras::General(general)) => general.sid,
                _ => 0,
            },
            ..saved::Session::default()
        };
        let Some(rare) = self.rare() else { return usual };
        saved::Session {
            permits: rare.permits.iter().map(|permit| permit.key()).collect(),
            info: rare.info.clone(),
            meta: rare.meta.clone(),
            headers: save_headers(&rare.headers.real),
            emulated_headers: save_headers(&rare.headers.emulated),
            header_user: rare.header_user.clone(),
            request: rare.request.clone(),
            cursor: rare.cursor.as_ref().map(Cursor::to_string).unwrap_or_default(),
            ..usual
        }
    }

    /// Joins all that the session was in, and tells nobody. No event may be under way.
    pub fn restore(&mut self, cx: &mut Context, mut saved: saved::Session) {
        self.state = State::from_bits_truncate(saved.state as u8);
        self.expires = std::mem::take(&mut saved.expires);
        let is_owed_resync = std::mem::take(&mut saved.is_owed_resync);
        self.gaps_known = (cx.node.hub.gaps() as u16).wrapping_sub(is_owed_resync.into());
        let subscriptions = std::mem::take(&mut saved.subscriptions);
        if saved != (saved::Session { state: saved.state, ..Default::default() }) {
            self.general().sid = saved.sid;
            *self.rare_mut() = restore_rare(cx, saved);
        }
        for saved::Subscription { channel, options, offset, epoch, expires, info } in subscriptions
        {
            let membership = cx.node.hub.join(&channel, cx.id, cx.rosters);
            let options = Options::from_bits_truncate(options as u8);
            let position = Position { offset, epoch };
            let subscription =
                Subscription { position, expires, options, ..Subscription::new(membership) };
            self.own.get_or_insert(membership.channel);
            self.store(subscription);
            if !info.is_empty() {
                self.rare_mut().channel_info.insert(membership.channel, info);
            }
            self.update_presence(cx, subscription);
        }
        self.tidy();
    }

    /// Like a close, but the client has not left, so nobody is told that it has.
    pub fn handle_moved(&mut self, cx: &mut Context) {
        let announced = self.subscriptions().filter(|found| found.has(Options::ANNOUNCED));
        for found in announced.collect::<Vec<_>>() {
            self.store(Subscription { options: found.options - Options::ANNOUNCED, ..found });
        }
        self.handle_close(cx);
    }
}

fn restore_rare(cx: &Context, saved: saved::Session) -> Rare {
    let tally = &cx.node.limits.tally;
    Rare {
        permits: saved.permits.into_iter().filter_map(|key| tally.take_over(key)).collect(),
        info: saved.info,
        meta: saved.meta,
        headers: Headers {
            real: restore_headers(&saved.headers),
            emulated: restore_headers(&saved.emulated_headers),
        },
        header_user: saved.header_user,
        request: saved.request,
        cursor: Cursor::parse(&saved.cursor),
        ..Rare::default()
    }
}

fn save_headers(headers: &[(HeaderName, HeaderValue)]) -> Vec<saved::Header> {
    headers.iter().map(|(name, value)| saved::Header::of(name, value)).collect()
}

fn restore_headers(saved: &[saved::Header]) -> Vec<(HeaderName, HeaderValue)> {
    saved.iter().filter_map(|header| webhook::pair(&header.name, &header.value)).collect()
}
