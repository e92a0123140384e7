//! Finding the end of a token, and undoing escapes, sixteen bytes at a time.

use wide::u8x16;

use super::{JsonError, Result};

const LANES: usize = 16;

/// The bytes from `at`, with zeros past the end.
#[inline(always)]
fn lanes(text: &[u8], at: usize) -> u8x16 {
    #[cold]
    fn padded(text: &[u8], at: usize) -> [u8; LANES] {
        let (mut bytes, rest) = ([0; LANES], text.get(at..).unwrap_or_default());
        bytes[..rest.len()].copy_from_slice(rest);
        bytes
    }
    match text.get(at..at + LANES).and_then(<[u8]>::first_chunk) {
        Some(bytes) => u8x16::from_array(*bytes),
        None => u8x16::from_array(padded(text, at)),
    }
}

#[inline(always)]
fn equal(bytes: u8x16, byte: u8) -> u8x16 {
    bytes.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn at_most(bytes: u8x16, limit: u8) -> u8x16 {
    bytes.min(u8x16::splat(limit)).simd_eq(bytes)
}

#[inline(always)]
pub(super) fn digits_end(text: &[u8], mut at: usize) -> usize {
    loop {
        let digits = at_most(lanes(text, at) - u8x16::splat(b'0'), 9).to_bitmask();
        if digits != 0xffff {
            return at + digits.trailing_ones() as usize;
        }
        at += LANES;
    }
}

/// Given the place after a string's opening quote, gives the place after its closing one, and whether it has escapes.
#[inline(always)]
pub(super) fn end(text: &[u8], mut at: usize) -> Result<(usize, bool)> {
    loop {
        let bytes = lanes(text, at);
        let stops = (equal(bytes, b'"') | equal(bytes, b'\\') | at_most(bytes, 0x1f)).to_bitmask();
        if stops != 0 {
            at += stops.trailing_zeros() as usize;
            return match text.get(at) {
                Some(b'"') => Ok((at + 1, false)),
                _ => Ok((escaped_end(text, at)?, true)),
            };
        }
        at += LANES;
    }
}

/// As [`end`]. It steps over `\"` by whole blocks, and looks singly only at other escapes.
#[inline(never)]
fn escaped_end(text: &[u8], mut at: usize) -> Result<usize> {
    // 1 when the byte before `at` is a backslash that escapes a quote.
    let mut carry = 0;
    loop {
        let (bytes, following) = (lanes(text, at), lanes(text, at + 1));
        let backslashes = equal(bytes, b'\\');
        let pairs = (backslashes & equal(following, b'"')).to_bitmask();
        let special = (backslashes | equal(bytes, b'"') | at_most(bytes, 0x1f)).to_bitmask();
        let stops = special & !(pairs | pairs << 1 | carry);
        if stops == 0 {
            (at, carry) = (at + LANES, pairs >> (LANES - 1));
            continue;
        }
        (at, carry) = (at + stops.trailing_zeros() as usize, 0);
        at += match text.get(at..).unwrap_or_default() {
            [b'"', ..] => return Ok(at + 1),
            [b'\\', b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', rest @ ..] if code_unit(rest).is_some() => 6,
            [b'\\', b'u', rest @ ..] if rest.len() < 4 => return Err(JsonError::CutOff),
            [] | [b'\\'] => return Err(JsonError::CutOff),
            _ => return Err(JsonError::Invalid),
        };
    }
}

fn code_unit(text: &[u8]) -> Option<u16> {
    let digit = |unit: u16, byte: &u8| Some(unit << 4 | char::from(*byte).to_digit(16)? as u16);
    text.first_chunk::<4>()?.iter().try_fold(0, digit)
}

/// The bytes that the inside of a checked string stands for. `buffer` only grows, so it is best reused.
pub(crate) fn unescape<'a>(text: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    // Whole blocks are copied and then partly overwritten, so there must be room past the end.
    if buffer.len() < text.len() + 2 * LANES {
        buffer.resize(text.len() + 2 * LANES, 0);
    }
    let (mut at, mut length) = (0, 0);
    while at < text.len() {
        let bytes = lanes(text, at);
        let backslashes = equal(bytes, b'\\');
        let mut pairs = (backslashes & equal(lanes(text, at + 1), b'"')).to_bitmask();
        let others = backslashes.to_bitmask() & !pairs;
        let span = ((others | 1 << LANES).trailing_zeros() as usize).min(text.len() - at);
        pairs &= (1 << span) - 1;
        buffer[length..length + LANES].copy_from_slice(bytes.as_array());
        let mut removed = 0;
        while pairs != 0 {
            let index = pairs.trailing_zeros() as usize;
            let to = length + index - removed;
            buffer[to..to + LANES].copy_from_slice(lanes(text, at + index + 1).as_array());
            (pairs, removed) = (pairs & (pairs - 1), removed + 1);
        }
        (at, length) = (at + span, length + span - removed);
        if others != 0 {
            let (letter, width) = escape(&text[at..]);
            (at, length) = (
                at + width,
                length + letter.encode_utf8(&mut buffer[length..]).len(),
            );
        }
    }
    &buffer[..length]
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn escape(text: &[u8]) -> (char, usize) {
    let unit = |at: usize| code_unit(text.get(at..)?.strip_prefix(b"\\u")?);
    match text.get(1).copied().unwrap_or_default() {
        b'u' => match char::decode_utf16([unit(0), unit(6)].into_iter().flatten()).next() {
            Some(Ok(letter)) => (letter, 6 * letter.len_utf16()),
            _ => (char::REPLACEMENT_CHARACTER, 6),
        },
        b'b' => ('\u{8}', 2),
        b'f' => ('\u{c}', 2),
        b'n' => ('\n', 2),
        b'r' => ('\r', 2),
        b't' => ('\t', 2),
        byte => (char::from(byte), 2),
    }
}
