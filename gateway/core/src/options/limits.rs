//! The `limits` section.

use std::time::Duration;

use crate::section;

section! {
    /// Sizes are in bytes.
    Limits {
        header_size: usize = 32 * KIB,
        request_body_size: usize = 16 * MIB,
        payload_size: usize = MIB,
        handshake_timeout: Duration = Duration::from_secs(10),
        message_timeout: Duration = Duration::from_secs(30),
        /// Work a second for one client, where a plain command is 1. More is not lost, but waits.
        message_rate: u32 = 2000,
        /// The same, for all of a user's connections together.
        user_message_rate: u32 = 10_000,
        /// Zero is no limit.
        address_connection_limit: u32,
        /// Input read but not yet handled, from those who have signed in or shown the API key.
        partial_input_bytes: usize = 256 * MIB,
        /// All that is held for those who have not.
        stranger_bytes: usize = 64 * MIB,
        /// History and presence that are being read, or sent, for those who asked.
        reply_bytes: usize = 256 * MIB,
        /// Output that the kernel has not taken yet, for the whole process.
        unsent_bytes: usize = 1024 * MIB,
        socket_send_buffer: usize = 64 * KIB,
        /// Zero is three quarters of the pressure threshold in `tcp_mem`.
        kernel_tcp_bytes: u64,
        /// Bytes a second.
        fanout_min_rate: usize = MIB,
        fanout_timeout: Duration = Duration::from_secs(60),
        /// History and idempotency keys in the embedded engine.
        history_bytes: usize = 256 * MIB,
        /// Events that wait for a receipt, and reports that the backend has not taken yet.
        report_bytes: usize = 256 * MIB,
        /// Events that coalescing holds, and its open windows.
        coalescing_bytes: usize = 64 * MIB,
        /// Payloads that are kept so that the next can be sent as a patch.
        delta_bytes: usize = 256 * MIB,
        /// Those in force at one time.
        revocations: usize = 1_000_000,
        /// Calls to webhooks and key servers that may be in flight.
        webhook_calls: u32 = 256,
        /// How long a grant outlives its expiry while its refresh webhook fails.
        refresh_outage: Duration = Duration::from_secs(300),
        /// Events accepted but not yet handed to every socket, for the whole process.
        pending_event_bytes: usize = 64 * MIB,
    }
}

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;
