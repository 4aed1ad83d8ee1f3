//! The `channel` section: namespaces and what their channels can do.

use super::section;

section! {
    Channels {
        without_namespace: ChannelOptions,
        namespaces: Vec<ChannelOptions>,
    }
}

section! {
    /// The options of one namespace.
    ChannelOptions {
        /// Empty in `without_namespace`.
        name: String,
    }
}
