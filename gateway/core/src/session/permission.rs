//! What a client may do in a channel when no token or webhook has granted it.
//!
//! Another user's personal channel is closed to all of it, whatever the options say.

use compact_str::CompactString;

use crate::options::{ChannelOptions, Options};
use crate::{CHANNEL_BYTES_MAX, Error};

#[derive(Clone, Copy)]
pub enum Right {
    Publish,
    Presence,
    History,
}

/// What the options say of a subscribe that comes without a token.
#[derive(PartialEq)]
pub enum SubscribeRule {
    Allowed,
    AskBackend,
    Denied,
}

/// A user who asks for something in a channel.
pub struct ChannelAccess<'a> {
    pub namespace: &'a ChannelOptions,
    pub channel: &'a str,
    options: &'a Options,
    user: CompactString,
}

impl<'a> ChannelAccess<'a> {
    /// Finds the namespace of the channel that the client named, and checks the name.
    pub fn new(options: &'a Options, channel: &'a str, user: CompactString) -> Result<Self, Error> {
        let namespace = options.namespace(channel)?;
        let boundary = options.channel.namespace_boundary.as_str();
        let is_valid = match &namespace.channel_regex.0 {
            // A user's id may hold any character.
            _ if options.owner(channel).is_some() => true,
            Some(regex) => regex.is_match(channel.split_once(boundary).map_or(channel, |it| it.1)),
            None => channel.is_ascii(),
        };
        if !is_valid || channel.len() > CHANNEL_BYTES_MAX || channel.contains('\0') {
            return Err(Error::invalid("the channel's name is not allowed"));
        }
        Ok(Self { namespace, options, channel, user })
    }

    pub fn subscribe_rule(&self) -> SubscribeRule {
        let (Self { namespace, options, channel, user }, marks) = (self, &self.options.channel);
        let listed = match (options.owner(channel), channel.rsplit_once(&marks.user_boundary)) {
            _ if !namespace.allow_user_limited_channels => None,
            (Some(owner), _) => Some(owner == user),
            (None, Some((_, list))) => Some(list.split(&marks.user_separator).any(|it| it == user)),
            (None, None) => None,
        };
        let for_client = namespace.allow_subscribe_for_client
            && (!user.is_empty() || namespace.allow_subscribe_for_anonymous);
        match listed {
            _ if channel.starts_with(&marks.private_prefix) => SubscribeRule::Denied,
            Some(true) if !user.is_empty() => SubscribeRule::Allowed,
            None if namespace.subscribe_proxy_enabled => SubscribeRule::AskBackend,
            _ if self.is_another_users_channel() => SubscribeRule::Denied,
            None if for_client => SubscribeRule::Allowed,
            _ if options.client.insecure => SubscribeRule::Allowed,
            _ => SubscribeRule::Denied,
        }
    }

    /// Whether the client may join the channel merely by naming it as it connects.
    pub fn may_join_on_connect(&self) -> bool {
        let fits = (1..=self.options.channel.max_length).contains(&self.channel.len());
        fits && !self.namespace.subscribe_proxy_enabled
            && self.subscribe_rule() == SubscribeRule::Allowed
    }

    pub fn may(&self, right: Right, is_subscribed: bool) -> bool {
        let it = self.namespace;
        let (client, subscriber, anonymous) = match right {
            Right::Publish => (
                it.allow_publish_for_client,
                it.allow_publish_for_subscriber,
                it.allow_publish_for_anonymous,
            ),
            Right::Presence => (
                it.allow_presence_for_client,
                it.allow_presence_for_subscriber,
                it.allow_presence_for_anonymous,
            ),
            Right::History => (
                it.allow_history_for_client,
                it.allow_history_for_subscriber,
                it.allow_history_for_anonymous,
            ),
        };
        let by_options =
            (client || (subscriber && is_subscribed)) && (anonymous || !self.user.is_empty());
        // Only a token or a webhook can have subscribed a client to another's personal channel.
        (is_subscribed || !self.is_another_users_channel())
            && (by_options || self.options.client.insecure)
    }

    fn is_another_users_channel(&self) -> bool {
        self.options.owner(self.channel).is_some_and(|owner| owner != self.user || owner.is_empty())
    }
}
