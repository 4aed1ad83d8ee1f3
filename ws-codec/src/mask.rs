//! Masking (RFC 6455, section 5.3), which is its own inverse.

/// XORs `bytes` with the repeated `key`, and returns the key for the bytes that follow them.
pub(crate) fn apply(mut key: [u8; 4], bytes: &mut [u8]) -> [u8; 4] {
    let half = u64::from(u32::from_ne_bytes(key));
    let wide_key = half << 32 | half;
    // A word at a time, in a form that the compiler widens further to vector registers.
    let (words, tail) = bytes.as_chunks_mut::<8>();
    for word in words {
        *word = (u64::from_ne_bytes(*word) ^ wide_key).to_ne_bytes();
    }
    for (index, byte) in tail.iter_mut().enumerate() {
        *byte ^= key[index % 4];
    }
    key.rotate_left(tail.len() % 4);
    key
}

#[cfg(test)]
mod tests {
    #[test]
    fn masking_in_two_pieces_matches_the_definition() {
        let key = [0x37, 0xfa, 0x21, 0x3d];
        for len in 0..70 {
            let expected: Vec<u8> = (0..len).map(|i| i ^ key[usize::from(i) % 4]).collect();
            for cut in 0..=len {
                let mut bytes: Vec<u8> = (0..len).collect();
                let (first, second) = bytes.split_at_mut(cut.into());
                super::apply(super::apply(key, first), second);
                assert_eq!(bytes, expected, "{len} bytes cut at {cut}");
            }
        }
    }
}
