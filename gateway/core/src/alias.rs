//! Further names by which a logout can find a connection.
//!
//! An identity provider ends a session by its own id for that session or for the person, and need
//! not say which of our users that is. So a connection that signs in with its token also joins a
//! hidden channel for each such id. Commands and revocations take an alias in the place of a user.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::ChannelName;

/// The alias that stands for `parts`. Revocations store it, so the way it is made may not change.
pub fn of(parts: &[&str]) -> ChannelName {
    let hash = digest(&SHA256, parts.join("\0").as_bytes());
    // 24 bytes in all, which need no allocation.
    ChannelName::from(PREFIX) + &BASE64_URL_SAFE_NO_PAD.encode(&hash.as_ref()[..16])
}

pub fn is_alias(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// Like all hidden channels, it begins with a character that no client may use.
const PREFIX: &str = "\0\0";

#[cfg(test)]
mod tests {
    #[test]
    fn an_alias_is_made_as_it_was_stored() {
        assert_eq!(
            super::of(&["https://id.example", "session", "1"]),
            "\0\0NPkg1i9kTT1pQP0_ur-iZg"
        );
    }
}
