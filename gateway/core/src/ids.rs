//! The public names of this node and its connections. They are computed, and never stored.

use aws_lc_rs::cipher::{
    AES_128, DecryptingKey, DecryptionContext, EncryptingKey, UnboundCipherKey,
};
use siphasher::sip::SipHasher24;
use uuid::Uuid;

use crate::hub::ConnectionId;

/// A connection's public id, before it is made text.
pub type ClientId = Uuid;

/// The random bytes that make a node the same one from process to process.
#[derive(Clone)]
pub struct NodeIdentity(pub [u8; 64]);

/// An id is a connection's number under AES, so ids reveal nothing about one another. Other clients
/// are shown a client id, while a session id is a secret, so each has its own key.
pub struct Ids {
    pub node: String,
    clients: EncryptingKey,
    clients_inverse: DecryptingKey,
    sessions: EncryptingKey,
    sessions_inverse: DecryptingKey,
    /// Other nodes are given it, to check this node's tickets.
    pub ticket_key: [u8; 16],
}

impl NodeIdentity {
    /// For the tables whose keys users choose.
    pub fn hash_key(&self) -> &[u8; 16] {
        self.part(3)
    }

    fn part(&self, index: usize) -> &[u8; 16] {
        &self.0.as_chunks().0[index]
    }
}

impl Ids {
    pub fn new(identity: &NodeIdentity) -> Self {
        let key = |part| UnboundCipherKey::new(&AES_128, identity.part(part)).expect("it fits");
        // One block under ECB is the bare permutation, which is all that is wanted.
        let cipher = |part| EncryptingKey::ecb(key(part)).expect("AES has an ECB mode");
        let inverse = |part| DecryptingKey::ecb(key(part)).expect("AES has an ECB mode");
        Self {
            node: uuid::Builder::from_random_bytes(*identity.part(0)).into_uuid().to_string(),
            clients: cipher(1),
            sessions: cipher(2),
            clients_inverse: inverse(1),
            sessions_inverse: inverse(2),
            // No connection has this number.
            ticket_key: encrypt(&cipher(2), u128::MAX).into_bytes(),
        }
    }

    pub fn client(&self, connection: ConnectionId) -> String {
        self.client_id(connection).to_string()
    }

    pub fn client_id(&self, connection: ConnectionId) -> ClientId {
        encrypt(&self.clients, connection.to_bits().into())
    }

    pub fn session(&self, connection: ConnectionId) -> String {
        encrypt(&self.sessions, connection.to_bits().into()).to_string()
    }

    /// The connection that has this session id. A guess passes once in 2^64.
    pub fn connection(&self, session: &str) -> Option<ConnectionId> {
        decrypt(&self.sessions_inverse, session)
    }

    /// The same for a client id.
    pub fn connection_of_client(&self, client: &str) -> Option<ConnectionId> {
        decrypt(&self.clients_inverse, client)
    }

    /// A secret by which any node can reach the connection. It is its ticket and its session id.
    pub fn address(&self, connection: ConnectionId) -> String {
        let session = self.session(connection);
        format!("{}_{session}", self.ticket(&session))
    }

    /// `NODE.TAG`: proof, which any node can check, that this node issued `session`. Without it, a
    /// stranger could have the broker carry anything, since `/emulation` takes no credentials.
    pub fn ticket(&self, session: &str) -> String {
        format!("{}.{:x}", self.node, tag(&self.ticket_key, session))
    }
}

/// Whether the node with `key` issued `ticket` for `session`.
pub fn is_valid_ticket(key: &[u8; 16], ticket: &str, session: &str) -> bool {
    let given = ticket.split_once('.').and_then(|(_, tag)| u64::from_str_radix(tag, 16).ok());
    given == Some(tag(key, session))
}

fn tag(key: &[u8; 16], session: &str) -> u64 {
    SipHasher24::new_with_key(key).hash(session.as_bytes())
}

fn decrypt(cipher: &DecryptingKey, id: &str) -> Option<ConnectionId> {
    let mut block = Uuid::try_parse(id).ok()?.into_bytes();
    cipher.decrypt(&mut block, DecryptionContext::None).ok()?;
    ConnectionId::from_bits(u128::from_le_bytes(block).try_into().ok()?)
}

fn encrypt(cipher: &EncryptingKey, block: u128) -> Uuid {
    let mut block = block.to_le_bytes();
    cipher.encrypt(&mut block).expect("the input is one whole block");
    Uuid::from_bytes(block)
}
