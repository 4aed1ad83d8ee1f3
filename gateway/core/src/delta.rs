//! Patches from one payload to the next, in Fossil's delta format.
//!
//! A patch is the new length, then steps that each copy from the base or give bytes outright, and
//! then a checksum. See <https://fossil-scm.org/home/doc/tip/www/delta_format.wiki>.

use hashbrown::HashMap;

use crate::Payload;
use crate::options::KIB;

/// A larger payload is always sent whole. Patches are made on a reactor, in time that grows with it.
pub const PAYLOAD_BYTES_MAX: usize = 256 * KIB;

/// A patch that turns `base` into `target`, if it is shorter than `target`. Where `target` is UTF-8,
/// so is the patch.
pub fn patch(base: &[u8], target: &[u8]) -> Option<Payload> {
    if base.len().max(target.len()) > PAYLOAD_BYTES_MAX {
        return None;
    }
    let starts = base.as_chunks::<BLOCK_BYTES>().0.iter().enumerate().rev();
    let blocks: HashMap<_, _> = starts.map(|(index, it)| (it, index * BLOCK_BYTES)).collect();
    let mut out = Vec::new();
    write_number(&mut out, target.len(), b'\n');
    // The patch covers `target[..written]`, and its last copy ended at `base_end`.
    let (mut written, mut base_end, mut at) = (0, 0, 0);
    while let Some(block) = target[at..].first_chunk::<BLOCK_BYTES>() {
        // Most changes leave what follows them in place. Where blocks repeat, that place is the best guess.
        let in_place = Some(base_end + at - written);
        let in_place =
            in_place.filter(|&from| base.get(from..).is_some_and(|it| it.starts_with(block)));
        let Some(from) = in_place.or_else(|| blocks.get(block).copied()) else {
            at += 1;
            continue;
        };
        let before = common(base[..from].iter().rev(), target[written..at].iter().rev());
        let after = common(base[from..].iter(), target[at..].iter());
        let is_boundary = |&index: &usize| target.get(index).is_none_or(|byte| byte & 0xc0 != 0x80);
        let start = (at - before..).take(4).find(is_boundary).unwrap_or(at - before);
        let end = (0..=at + after).rev().take(4).find(is_boundary).unwrap_or(at + after);

        write_bytes(&mut out, &target[written..start]);
        write_number(&mut out, end - start, b'@');
        write_number(&mut out, from + start - at, b',');
        (written, base_end, at) = (end, from + end - at, end);
    }
    write_bytes(&mut out, &target[written..]);
    write_number(&mut out, checksum(target) as usize, b';');
    (out.len() < target.len()).then(|| out.into())
}

/// For how many bytes the two agree.
fn common<'a>(one: impl Iterator<Item = &'a u8>, other: impl Iterator<Item = &'a u8>) -> usize {
    one.zip(other).take_while(|(one, other)| one == other).count()
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    if !bytes.is_empty() {
        write_number(out, bytes.len(), b':');
        out.extend_from_slice(bytes);
    }
}

/// Writes it in base 64, and then `mark`.
fn write_number(out: &mut Vec<u8>, number: usize, mark: u8) {
    let places = (0..=number.max(1).ilog(64)).rev();
    out.extend(places.map(|place| DIGITS[(number >> (6 * place)) % 64]));
    out.push(mark);
}

/// The sum of the big-endian words, the last of which is padded with zeros.
fn checksum(bytes: &[u8]) -> u32 {
    let shifted =
        bytes.iter().enumerate().map(|(index, &it)| u32::from(it) << (24 - index % 4 * 8));
    shifted.fold(0, u32::wrapping_add)
}

/// The shortest run that is looked for. A copy of less would hardly be shorter than the bytes.
const BLOCK_BYTES: usize = 16;
const DIGITS: &[u8; 64] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz~";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_is_text_and_restores_the_target() {
        let (mut random, mut patched) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..2000 {
            // These share their first bytes or their last, so that runs end inside characters.
            let mut text = |length| -> Vec<char> {
                let length = random.usize(..length);
                (0..length).map(|_| ['a', 'é', 'è', 'ũ', '🔔', '🔕'][random.usize(..6)]).collect()
            };
            let (base, insert) = (text(200), text(8));
            let (mut target, start) = (base.clone(), random.usize(..=base.len()));
            target.splice(start..random.usize(start..=base.len().min(start + 8)), insert);
            let turn = random.usize(..=target.len());
            target.rotate_left(turn);
            let [base, target] = [base, target].map(String::from_iter);
            if let Some(patch) = patch(base.as_bytes(), target.as_bytes()) {
                assert_eq!(apply(&base, str::from_utf8(&patch).unwrap()), target);
                patched += 1;
            }
        }
        assert!(patched > 1700, "{patched}");
    }

    #[test]
    fn a_small_change_in_repeated_text_makes_a_small_patch() {
        let base = r#"{"seen":false},"#.repeat(1000);
        let target = base.replacen("false", "true!", 501).replacen("true!", "false", 500);
        assert!(patch(base.as_bytes(), target.as_bytes()).unwrap().len() < 40);
        assert_eq!(patch(b"short", b"short"), None);
    }

    /// The checksum is left to the SDKs' tests.
    fn apply(base: &str, mut patch: &str) -> String {
        let number = |patch: &mut &str| {
            let (digits, rest) = patch.split_at(patch.find(['\n', '@', ',', ':', ';']).unwrap());
            let value = |digit| DIGITS.iter().position(|&it| it == digit).unwrap();
            *patch = &rest[1..];
            (digits.bytes().fold(0, |sum, digit| sum * 64 + value(digit)), rest.as_bytes()[0])
        };
        let ((length, _), mut target) = (number(&mut patch), String::new());
        while let (count, mark @ (b'@' | b':')) = number(&mut patch) {
            if mark == b'@' {
                target += &base[number(&mut patch).0..][..count];
            } else {
                target += &patch[..count];
                patch = &patch[count..];
            }
        }
        assert_eq!((target.len(), patch), (length, ""));
        target
    }
}
