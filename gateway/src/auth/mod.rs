//! Who is asking, and whether they may.

mod api_key;
mod claims;
mod cookie;
mod ids;
mod jwks;
mod keys;
mod origin;
mod revocations;
mod tickets;
mod token;

pub use api_key::ApiKey;
pub use claims::Claims;
pub use cookie::cookie;
pub use ids::Ids;
pub use jwks::Jwks;
pub use keys::KeyRing;
pub use origin::{Origin, Origins};
pub use revocations::Revocations;
pub use tickets::Tickets;
pub use token::{Keys, Token, TokenError, Verifier, sign};
