//! What a client may do in a channel with no token or webhook to vouch for it.
//!
//! Another user's personal channel is closed to all of it, whatever the options say.

use crate::config::ChannelOptions;
use crate::protocol::Error;
use crate::settings::Settings;

#[derive(Clone, Copy)]
pub enum Action {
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
pub fn resolve<'a>(settings: &'a Settings, channel: &str) -> Result<&'a ChannelOptions, Error> {
    let options = settings.options(channel)?;
    let boundary = settings.config.channel.namespace_boundary.as_str();
    let valid = match &options.channel_regex.0 {
        // A user's id may hold any character.
        _ if settings.owner(channel).is_some() => true,
        Some(regex) => {
            regex.is_match(channel.split_once(boundary).map_or(channel, |(_, rest)| rest))
        }
        None => channel.is_ascii(),
    };
    let valid =
        valid && channel.len() <= crate::protocol::CHANNEL_BYTES_MAX && !channel.contains('\0');
    if valid {
        Ok(options)
    } else {
        Err(Error::bad_request().because("the channel's name is not allowed"))
    }
}

pub fn entry(settings: &Settings, options: &ChannelOptions, channel: &str, user: &str) -> Entry {
    let names = &settings.config.channel;
    let owner = settings.owner(channel);
    let listed = match (owner, channel.rsplit_once(names.user_boundary.as_str())) {
        _ if !options.allow_user_limited_channels => None,
        (Some(owner), _) => Some(owner == user),
        (None, Some((_, list))) => {
            Some(list.split(names.user_separator.as_str()).any(|listed| listed == user))
        }
        (None, None) => None,
    };
    let for_client = options.allow_subscribe_for_client
        && (!user.is_empty() || options.allow_subscribe_for_anonymous);
    match listed {
        _ if channel.starts_with(&names.private_prefix) => Entry::Denied,
        Some(true) if !user.is_empty() => Entry::Allowed,
        None if options.subscribe_proxy_enabled => Entry::AskBackend,
        _ if is_anothers(settings, channel, user) => Entry::Denied,
        None if for_client => Entry::Allowed,
        _ if settings.config.client.insecure => Entry::Allowed,
        _ => Entry::Denied,
    }
}

/// Whether a client may join `channel` merely by naming it as it connects.
pub fn is_open(settings: &Settings, channel: &str, user: &str) -> Result<bool, Error> {
    let options = settings.options(channel)?;
    let sound = (1..=settings.config.channel.max_length).contains(&channel.len())
        && resolve(settings, channel).is_ok();
    Ok(sound
        && !options.subscribe_proxy_enabled
        && entry(settings, options, channel, user) == Entry::Allowed)
}

pub fn may(
    action: Action,
    settings: &Settings,
    options: &ChannelOptions,
    channel: &str,
    user: &str,
    subscribed: bool,
) -> bool {
    let (client, subscriber, anonymous) = match action {
        Action::Publish => (
            options.allow_publish_for_client,
            options.allow_publish_for_subscriber,
            options.allow_publish_for_anonymous,
        ),
        Action::Presence => (
            options.allow_presence_for_client,
            options.allow_presence_for_subscriber,
            options.allow_presence_for_anonymous,
        ),
        Action::History => (
            options.allow_history_for_client,
            options.allow_history_for_subscriber,
            options.allow_history_for_anonymous,
        ),
    };
    let by_options = (client || (subscriber && subscribed)) && (anonymous || !user.is_empty());
    // Only a token or a webhook can have subscribed a client to another's personal channel.
    (subscribed || !is_anothers(settings, channel, user))
        && (by_options || settings.config.client.insecure)
}

fn is_anothers(settings: &Settings, channel: &str, user: &str) -> bool {
    settings.owner(channel).is_some_and(|owner| owner != user || user.is_empty())
}
