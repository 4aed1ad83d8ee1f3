//! Subscriptions that do not get each publication as it is: those with a filter, or with deltas.

use std::sync::{Arc, OnceLock};

use super::{Context, Session};
use crate::hub::{Body, ChannelId, Post};
use crate::limit::Charge;
use crate::options::KIB;
use crate::{Error, Payload, Position, Publication, TagFilter, delta};

#[derive(Clone)]
pub enum View {
    Filtered(TagFilter),
    /// With the payload that the client was last sent, if a patch can be made against that.
    Deltas(Option<Arc<Base>>),
}

/// A stored publication's payload. All who had it live share one.
pub struct Base {
    position: Position,
    payload: Payload,
    _charge: Charge,
}

/// What all the members who take deltas need of one post.
pub struct SharedDelta {
    /// The post's own payload, for the next patch.
    base: Option<Arc<Base>>,
    /// The patch from the previous publication to this one.
    patch: OnceLock<Option<Payload>>,
}

/// How a publication's payload is given to a subscriber.
#[derive(Clone, Default)]
pub enum Form {
    #[default]
    Plain,
    /// All of it, to one who takes deltas.
    Whole,
    Patch(Payload),
}

impl Base {
    /// `None` if the next publication is to be sent whole.
    fn keep(cx: &Context, position: Position, payload: &[u8]) -> Option<Arc<Self>> {
        let (ledger, bytes) = (&cx.shared.limits.delta_bases, size_of::<Self>() + payload.len());
        let fits = payload.len() <= delta::PAYLOAD_BYTES_MAX
            && ledger.bytes() + bytes <= cx.options.limits.delta_bytes;
        // It is copied, since it may be a slice that would keep a whole batch alive.
        let payload = (fits && position.offset > 0).then(|| Payload::copy_from_slice(payload))?;
        Some(Arc::new(Self { position, payload, _charge: ledger.charge(bytes) }))
    }
}

impl View {
    pub(super) fn shows(&self, publication: &Publication) -> bool {
        match self {
            Self::Filtered(filter) => filter.matches(&publication.tags),
            Self::Deltas(_) => true,
        }
    }

    fn filter_bytes(&self) -> usize {
        if let Self::Filtered(filter) = self { filter.footprint() } else { 0 }
    }
}

impl Session {
    pub(super) fn view(&self, channel: ChannelId) -> Option<&View> {
        self.rare()?.views.get(&channel)
    }

    pub(super) fn set_view(&mut self, channel: ChannelId, view: Option<View>) {
        if let Some(view) = view {
            self.rare_mut().views.insert(channel, view);
        }
    }

    /// Fails if the session's filters would take too much memory with this one.
    pub(super) fn check_filter_fits(&self, filter: &TagFilter) -> Result<(), Error> {
        let views = self.rare().into_iter().flat_map(|rare| rare.views.values());
        let bytes = filter.footprint() + views.map(View::filter_bytes).sum::<usize>();
        let cause = || format!("the connection's filters would take over {FILTER_BYTES_MAX} bytes");
        (bytes <= FILTER_BYTES_MAX)
            .then_some(())
            .ok_or_else(|| Error::limit_exceeded().because(cause()))
    }

    /// Chooses the form of a post that the client is about to be sent.
    pub(super) fn take_form(&mut self, cx: &Context, post: &Post) -> Form {
        let view = self.existing_rare_mut().and_then(|rare| rare.views.get_mut(&post.channel));
        let (Some(View::Deltas(base)), Body::Event(event)) = (view, &post.body) else {
            return Form::Plain;
        };
        let Some((publication, at)) = event.publication().zip(post.position()) else {
            return Form::Plain;
        };
        let shared = post.delta.get_or_init(|| {
            let base = Base::keep(cx, at, &publication.data);
            Box::new(SharedDelta { base, patch: OnceLock::new() })
        });
        let is_wanted = publication.wants_delta
            || cx.options.namespace(&event.channel).is_ok_and(|it| it.delta_publish);
        // All who have the same position have the same base, so one patch serves them all.
        let follows =
            |base: &Arc<Base>| Position { offset: base.position.offset + 1, ..base.position } == at;
        let base =
            std::mem::replace(base, shared.base.clone()).filter(|it| is_wanted && follows(it));
        let patch = |base: Arc<Base>| {
            shared.patch.get_or_init(|| delta::patch(&base.payload, &publication.data)).clone()
        };
        base.and_then(patch).map_or(Form::Whole, Form::Patch)
    }
}

/// For all of one connection's filters. It is room for some thousands of listed values.
const FILTER_BYTES_MAX: usize = 128 * KIB;
