//! Clients that have signed in by a site's own session, which may end without a word to us.
//!
//! Before such a client is shown anything private, the site is asked again if its last answer is
//! older than `client.session_check.max_age`. Meanwhile the client's events wait in its queue. A
//! client with nothing due causes no call, so that the site's idle timeout still works.

use std::time::Duration;

use super::admit::Authority;
use super::sequence::{Input, Pending};
use super::{
    Call, ConnectRequest, Context, CursorUse, Flags, Flow, GapCause, Request, Session, SiteAnswer,
    SiteCall,
};
use crate::headers::PackedHeaders;
use crate::hub::{Body, ChannelId, Post};
use crate::rooms::EVERYONE;
use crate::{Action, Claims, Disconnect, Error};

/// Times are Unix milliseconds.
#[derive(Clone)]
pub struct SiteSession {
    pub headers: PackedHeaders,
    pub checked_at: u64,
    /// Set from when events are left out until the site answers again.
    pub outage: Option<Box<Outage>>,
}

#[derive(Clone, Copy)]
pub struct Outage {
    pub began: u64,
    pub next_try: u64,
}

impl Session {
    pub(super) fn ask_site(&mut self, cx: &mut Context, request: Box<ConnectRequest>) -> Flow {
        let headers = self.rare_mut().details.headers.for_session_check(cx.options);
        let call = SiteCall { headers, client: cx.client_id(), user: String::new() };
        self.call(cx, Call::CheckSession(call.into()), Pending::ConnectSite(request))
    }

    pub(super) fn connect_by_site(
        &mut self,
        cx: &mut Context,
        answer: SiteAnswer,
        request: ConnectRequest,
    ) -> Flow {
        let claims = match answer {
            SiteAnswer::SignedIn(claims) => claims,
            SiteAnswer::Refused => return Err(Disconnect::invalid_token().into()),
            SiteAnswer::Unavailable => return Err(Disconnect::internal_error().into()),
        };
        if let Some(error) =
            claims.channels.iter().find_map(|name| cx.options.namespace(name).err())
        {
            return Err(cx.refuse(&claims.user, Error::internal(), &error.cause));
        }
        let headers = self.rare_mut().details.headers.for_session_check(cx.options);
        self.set_site(Some(SiteSession { headers, checked_at: cx.now_ms(), outage: None }));
        self.admit(cx, *claims, request, Authority::Site)
    }

    /// Whether an event must go through the queue: for a check, or behind one that waits for that.
    pub(super) fn must_queue(&self, cx: &Context, post: &Post) -> bool {
        self.has_queued_events() || (self.is_check_old(cx) && self.is_private_event(cx, post))
    }

    pub(super) fn has_queued_events(&self) -> bool {
        let mut queued = self.rare().into_iter().flat_map(|rare| &rare.queue);
        queued.any(|input| matches!(input, Input::Event(_)))
    }

    pub(super) fn must_check_before(&self, cx: &Context, input: &Input) -> bool {
        self.is_check_old(cx) && self.is_private_input(cx, input)
    }

    /// When to ask a site that has failed, although no new event is due.
    pub(super) fn site_deadline(&self) -> Option<Duration> {
        let outage = self.site()?.outage.as_ref().filter(|_| !self.is_busy())?;
        Some(Duration::from_millis(outage.next_try))
    }

    pub(super) fn start_recheck(&mut self, cx: &mut Context) -> Flow {
        let Some(site) = self.site().filter(|_| cx.options.client.session_check.is_on()) else {
            self.set_site(None);
            return Ok(());
        };
        let (headers, user) = (site.headers.clone(), self.user(cx).into());
        let call = SiteCall { headers, client: cx.client_id(), user };
        self.call(cx, Call::CheckSession(call.into()), Pending::SiteRecheck)
    }

    pub(super) fn finish_recheck(&mut self, cx: &mut Context, answer: SiteAnswer) -> Flow {
        let user = self.user(cx);
        let cause = match answer {
            SiteAnswer::Unavailable => return self.withhold_private_input(cx),
            SiteAnswer::SignedIn(claims) if claims.user == user => {
                return self.accept_recheck(cx, *claims);
            }
            SiteAnswer::SignedIn(_) => "its cookies have become another user's",
            SiteAnswer::Refused => "its session has ended",
        };
        // This is no verdict on the browser, which may have newer cookies by now.
        Err(cx.refuse(&user, Disconnect::expired(), cause))
    }

    fn accept_recheck(&mut self, cx: &mut Context, mut claims: Claims) -> Flow {
        self.check_revocation(cx, &claims, false)?;
        let change = self.plan_regrant(cx, claims.take_channels());
        // The site's list is at fault and not the client, so the code is one that it comes back after.
        let change =
            change.map_err(|fault| cx.refuse(&claims.user, Error::internal(), fault.cause()))?;
        let site = self.site_mut().expect("nothing ends it during a check");
        site.checked_at = cx.now_ms();
        // The client is told of the gap again. When it was first told the site was down, so the
        // page may have failed to read its state.
        if site.outage.take().is_some() {
            self.rare_mut().queue.push_front(Input::Gap(GapCause::SessionCheck));
        }
        self.regrant(cx, change)
    }

    /// The site did not answer. Drops the queued private events and tells the client of the gap,
    /// fails the queued private requests, and sets the time of the next try.
    fn withhold_private_input(&mut self, cx: &mut Context) -> Flow {
        let mut has_gap = false;
        for input in std::mem::take(&mut self.rare_mut().queue) {
            let rest = match input {
                _ if !self.is_private_input(cx, &input) => input,
                Input::Event(post) => {
                    // The position moves on, so that the next event does not show the gap again. A poll
                    // ends here, and the next one to sign in gets the event from the history.
                    if cx.profile.cursor != CursorUse::BetweenPolls {
                        self.take_next(&post);
                    }
                    match std::mem::replace(&mut has_gap, true) {
                        true => continue,
                        false => Input::Gap(GapCause::SessionCheck),
                    }
                }
                Input::Request(id, _, charge) => {
                    let error = Error::internal().because("the session check failed");
                    Input::Request(id, Request::Invalid(error.into()), charge)
                }
                _ => return Err(Disconnect::internal_error().into()),
            };
            self.rare_mut().queue.push_back(rest);
        }
        let (now, site) = (cx.now_ms(), self.site_mut().expect("nothing ends it during a check"));
        if let Some(began) = site.outage.as_ref().map(|it| it.began).or(has_gap.then_some(now)) {
            let wait = now.saturating_sub(began).clamp(RETRY_MS_MIN, RETRY_MS_MAX);
            site.outage =
                Some(Outage { began, next_try: now + fastrand::u64(wait / 2..=wait) }.into());
        }
        Ok(())
    }

    fn is_check_old(&self, cx: &Context) -> bool {
        let check = &cx.options.client.session_check;
        // A clock that has been set back must not make an answer last longer.
        let age = |site: &SiteSession| Duration::from_millis(cx.now_ms().abs_diff(site.checked_at));
        self.site().is_some_and(|site| check.is_on() && age(site) > check.max_age)
    }

    fn is_private_input(&self, cx: &Context, input: &Input) -> bool {
        match input {
            Input::Event(post) => self.is_private_event(cx, post),
            Input::Request(_, Request::Subscribe(it), _) => self.is_private(cx, &it.channel),
            Input::Request(_, Request::History(it), _) => self.is_private(cx, &it.channel),
            Input::Command(command) => match &command.what.action {
                Action::Subscribe { channel, since, .. } => {
                    let namespace = cx.options.namespace(channel);
                    let replays =
                        since.is_some() || namespace.is_ok_and(|it| it.auto_cache_recover);
                    replays && self.is_private(cx, channel)
                }
                _ => false,
            },
            _ => false,
        }
    }

    fn is_private_event(&self, cx: &Context, post: &Post) -> bool {
        let Body::Event(event) = &post.body else { return false };
        let is_for_us = event.publication().is_some() && self.subscription_for(post).is_some();
        let is_for_us_alone = post.channel == ChannelId::UNJOINED && event.channel != EVERYONE;
        is_for_us && (is_for_us_alone || self.is_private(cx, &event.channel))
    }

    /// A personal channel, or one that the site has granted.
    pub(super) fn is_private(&self, cx: &Context, channel: &str) -> bool {
        cx.options.owner(channel).is_some()
            || self.subscription_named(cx, channel).is_some_and(|it| it.has(Flags::GRANTED))
    }
}

const RETRY_MS_MIN: u64 = 2_000;
const RETRY_MS_MAX: u64 = 60_000;
