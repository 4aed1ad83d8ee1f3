//! A session in the format of `proto/handover.proto`.

use std::num::NonZeroU32;

use doorbell_core::headers::{self, Headers, PackedHeaders};
use doorbell_core::session::{
    ConnectRequest, Details, Expiry, Flags, Outage, Phase, Resume, SavedSubscription, SiteSession,
    Snapshot, View,
};
use doorbell_core::{Cursor, FilterNode, Position, TagFilter};
use http::{HeaderName, HeaderValue};

use crate::schema::client;
use crate::schema::handover::{self, Header, Session, Socket, Subscription};

/// The version of the handover format. Version 1 could not hand over TLS connections or their keys.
pub const VERSION: u32 = 2;

impl From<Snapshot> for Session {
    fn from(snapshot: Snapshot) -> Self {
        let seconds = |expiry: Option<Expiry>| expiry.map_or(0, |expiry| expiry.0.get());
        let header = |(name, value): &(HeaderName, HeaderValue)| Header {
            name: name.to_string(),
            value: value.as_bytes().to_vec().into(),
        };
        let subscription = |it: SavedSubscription| Subscription {
            channel: it.channel.into(),
            flags: it.flags.bits().into(),
            offset: it.position.offset,
            epoch: it.position.epoch,
            expires: seconds(it.expiry),
            has_deltas: matches!(it.view, Some(View::Deltas(_))),
            filter: match &it.view {
                Some(View::Filtered(filter)) => Some(FilterNode::from(filter).into()),
                _ => None,
            },
            info: it.info,
        };
        let Details { info, meta, headers, header_user, request, cursor, .. } = snapshot.details;
        let phase = match snapshot.phase {
            Phase::New => 0,
            Phase::SigningIn => HAS_ASKED,
            Phase::Open => HAS_ASKED | IS_OPEN,
        };
        Self {
            state: phase | if snapshot.was_skipped { WAS_SKIPPED } else { 0 },
            subscriptions: snapshot.subscriptions.into_iter().map(subscription).collect(),
            expires: seconds(snapshot.expiry),
            has_untold_gap: snapshot.has_untold_gap,
            sid: snapshot.sid,
            site: snapshot.site.map(Into::into),
            permits: snapshot.permits,
            info,
            meta,
            headers: headers.real.iter().map(header).collect(),
            emulated_headers: headers.emulated.iter().map(header).collect(),
            header_user,
            backend_overrules_token: request.as_ref().is_some_and(|it| it.backend_overrules_token),
            request: request.map(|request| save_request(*request)),
            cursor: cursor.map(|cursor| cursor.to_string()).unwrap_or_default(),
        }
    }
}

impl From<Session> for Snapshot {
    fn from(saved: Session) -> Self {
        let expiry = |seconds| NonZeroU32::new(seconds).map(Expiry);
        let subscription = |it: Subscription| SavedSubscription {
            channel: it.channel.into(),
            flags: Flags::from_bits_truncate(it.flags as u8),
            position: Position { offset: it.offset, epoch: it.epoch },
            expiry: expiry(it.expires),
            view: match it.filter {
                Some(root) => TagFilter::new(root.into()).ok().map(View::Filtered),
                None => it.has_deltas.then_some(View::Deltas(None)),
            },
            info: it.info,
        };
        let restore = |all: Vec<Header>| {
            all.iter().filter_map(|it| headers::pair(&it.name, &it.value)).collect()
        };
        Self {
            phase: match saved.state & (HAS_ASKED | IS_OPEN) {
                0 => Phase::New,
                HAS_ASKED => Phase::SigningIn,
                _ => Phase::Open,
            },
            subscriptions: saved.subscriptions.into_iter().map(subscription).collect(),
            expiry: expiry(saved.expires),
            has_untold_gap: saved.has_untold_gap,
            was_skipped: saved.state & WAS_SKIPPED != 0,
            sid: saved.sid,
            site: saved.site.map(Into::into),
            permits: saved.permits,
            details: Details {
                info: saved.info,
                meta: saved.meta,
                headers: Headers {
                    real: restore(saved.headers),
                    emulated: restore(saved.emulated_headers),
                },
                header_user: saved.header_user,
                request: saved.request.map(|request| {
                    let backend_overrules_token = saved.backend_overrules_token;
                    Box::new(ConnectRequest { backend_overrules_token, ..request.into() })
                }),
                cursor: Cursor::parse(&saved.cursor),
                device: None,
            },
        }
    }
}

impl From<SiteSession> for handover::SiteSession {
    fn from(SiteSession { headers, checked_at, outage }: SiteSession) -> Self {
        let (outage_began, next_try) = outage.map_or((0, 0), |it| (it.began, it.next_try));
        Self { headers: headers.0.into(), checked_at, outage_began, next_try }
    }
}

impl From<handover::SiteSession> for SiteSession {
    fn from(saved: handover::SiteSession) -> Self {
        let outage = Outage { began: saved.outage_began, next_try: saved.next_try };
        Self {
            headers: PackedHeaders(saved.headers[..].into()),
            checked_at: saved.checked_at,
            outage: (outage.began > 0).then(|| outage.into()),
        }
    }
}

impl Socket {
    /// Its place in [`Format::ALL`](crate::Format::ALL). Version 1 kept an SDK's choice of frame
    /// pings in the session.
    pub fn format_number(&self) -> u32 {
        let state = self.session.as_ref().map_or(0, |session| session.state);
        self.format
            + if matches!(self.format, 2 | 3) && state & HAS_FRAME_PINGS != 0 { 2 } else { 0 }
    }
}

/// Saves a connect request that waits for the client's first message. Only its token and its
/// positions are used later, so the rest is left out.
fn save_request(request: ConnectRequest) -> client::ConnectRequest {
    let save = |(channel, resume): (String, Option<Resume>)| {
        let Resume { since, is_required } = resume?;
        let (offset, epoch, flag) = (since.offset, since.epoch, 2 * i64::from(is_required));
        let empty = client::SubscribeRequest::default();
        Some((channel, client::SubscribeRequest { recover: true, offset, epoch, flag, ..empty }))
    };
    let all = request.channels.into_iter().chain([(String::new(), request.personal)]);
    client::ConnectRequest {
        token: request.token,
        subs: all.filter_map(save).collect(),
        ..Default::default()
    }
}

/// The bits of a session's `state`.
const HAS_ASKED: u32 = 1;
const IS_OPEN: u32 = 1 << 1;
const WAS_SKIPPED: u32 = 1 << 4;
const HAS_FRAME_PINGS: u32 = 1 << 5;
