//! The PROXY protocol's header, in versions 1 and 2.

use std::net::IpAddr;

use ppp::{HeaderResult, v1, v2};

/// The header's length and the client that it names, or `None` if more bytes are needed. A proxy's
/// own health check names no client.
pub fn parse(input: &[u8]) -> Result<Option<(usize, Option<IpAddr>)>, &'static str> {
    // The end is found here, so that the parser is never asked to tell "short" from "wrong".
    let begins =
        |signature: &[u8]| input.iter().zip(signature).all(|(byte, expected)| byte == expected);
    let length = if begins(v2::PROTOCOL_PREFIX) {
        input.get(14..16).map(|field| 16 + usize::from(u16::from_be_bytes([field[0], field[1]])))
    } else if begins(b"PROXY ") {
        input.iter().position(|&byte| byte == b'\n').map(|end| end + 1)
    } else {
        return Err("a trusted proxy's connection must begin with a PROXY header");
    };
    if length.unwrap_or(input.len()) > BYTES_MAX {
        return Err("the PROXY header is too long");
    }
    let Some(header) = length.and_then(|length| input.get(..length)) else { return Ok(None) };
    let client = match HeaderResult::parse(header) {
        HeaderResult::V1(Ok(header)) => match header.addresses {
            v1::Addresses::Tcp4(addresses) => Some(addresses.source_address.into()),
            v1::Addresses::Tcp6(addresses) => Some(addresses.source_address.into()),
            v1::Addresses::Unknown => None,
        },
        HeaderResult::V2(Ok(header)) => match header.addresses {
            _ if header.command == v2::Command::Local => None,
            v2::Addresses::IPv4(addresses) => Some(addresses.source_address.into()),
            v2::Addresses::IPv6(addresses) => Some(addresses.source_address.into()),
            v2::Addresses::Unix(_) | v2::Addresses::Unspecified => None,
        },
        _ => return Err("the PROXY header is malformed"),
    };
    Ok(Some((header.len(), client)))
}

/// Several times what balancers send, their extensions included.
const BYTES_MAX: usize = 4096;
