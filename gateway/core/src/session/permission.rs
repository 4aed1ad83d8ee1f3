//! What a client may do in a channel when no token or webhook has granted it.
//!
//! Another user's personal channel is closed to all of it, whatever the options say.

use crate::Error;
use crate::options::{ChannelOptions, Options};

#[derive(Clone, Copy)]
pub enum Right {
    Publish,
    Presence,
    History,
}

/// What the options say of a subscribe that comes without a token.
#[derive(PartialEq)]
pub enum Entry {
    Allowed,
    AskBackend,
    Denied,
}

/// Finds the namespace of a channel that a client named, and checks the name.
pub fn resolve<'a>(options: &'a Options, channel: &str) -> Result<&'a ChannelOptions, Error> {
    let namespace = options.namespace(channel)?;
    let boundary = options.channel.namespace_boundary.as_str();
    let valid = match &namespace.channel_regex.0 {
        // A user's id may hold any character.
        _ if options.owner(channel).is_some() => true,
        Some(regex) => {
            regex.is_match(channel.split_once(boundary).map_or(channel, |(_, rest)| rest))
        }
        None => channel.is_ascii(),
    };
    let valid = valid && channel.len() <= crate::CHANNEL_BYTES_MAX && !channel.contains('\0');
    if valid {
        Ok(namespace)
    } else {
        Err(Error::bad_request().because("the channel's name is not allowed"))
    }
}

pub fn entry(options: &Options, namespace: &ChannelOptions, channel: &str, user: &str) -> Entry {
    let names = &options.channel;
    let owner = options.owner(channel);
    let listed = match (owner, channel.rsplit_once(names.user_boundary.as_str())) {
        _ if !namespace.allow_user_limited_channels => None,
        (Some(owner), _) => Some(owner == user),
        (None, Some((_, list))) => {
            Some(list.split(names.user_separator.as_str()).any(|listed| listed == user))
        }
        (None, None) => None,
    };
    let for_client = namespace.allow_subscribe_for_client
        && (!user.is_empty() || namespace.allow_subscribe_for_anonymous);
    match listed {
        _ if channel.starts_with(&names.private_prefix) => Entry::Denied,
        Some(true) if !user.is_empty() => Entry::Allowed,
        None if namespace.subscribe_proxy_enabled => Entry::AskBackend,
        _ if is_anothers(options, channel, user) => Entry::Denied,
        None if for_client => Entry::Allowed,
        _ if options.client.insecure => Entry::Allowed,
        _ => Entry::Denied,
    }
}

/// Whether a client may join `channel` merely by naming it as it connects.
pub fn is_open(options: &Options, channel: &str, user: &str) -> Result<bool, Error> {
    let namespace = options.namespace(channel)?;
    let is_valid = (1..=options.channel.max_length).contains(&channel.len())
        && resolve(options, channel).is_ok();
    Ok(is_valid
        && !namespace.subscribe_proxy_enabled
        && entry(options, namespace, channel, user) == Entry::Allowed)
}

pub fn may(
    right: Right,
    options: &Options,
    namespace: &ChannelOptions,
    channel: &str,
    user: &str,
    subscribed: bool,
) -> bool {
    let (client, subscriber, anonymous) = match right {
        Right::Publish => (
            namespace.allow_publish_for_client,
            namespace.allow_publish_for_subscriber,
            namespace.allow_publish_for_anonymous,
        ),
        Right::Presence => (
            namespace.allow_presence_for_client,
            namespace.allow_presence_for_subscriber,
            namespace.allow_presence_for_anonymous,
        ),
        Right::History => (
            namespace.allow_history_for_client,
            namespace.allow_history_for_subscriber,
            namespace.allow_history_for_anonymous,
        ),
    };
    let by_options = (client || (subscriber && subscribed)) && (anonymous || !user.is_empty());
    // Only a token or a webhook can have subscribed a client to another's personal channel.
    (subscribed || !is_anothers(options, channel, user)) && (by_options || options.client.insecure)
}

fn is_anothers(options: &Options, channel: &str, user: &str) -> bool {
    options.owner(channel).is_some_and(|owner| owner != user || user.is_empty())
}
