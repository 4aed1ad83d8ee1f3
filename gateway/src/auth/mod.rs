//! Who is asking, and whether they may.

mod api_key;
mod cookie;
mod ids;
mod keys;
mod origin;
mod token;

pub use api_key::ApiKey;
pub use cookie::cookie;
pub use ids::Ids;
pub use origin::{Origin, Origins};
pub use token::{Claims, Token, TokenError, Verifier, sign};
