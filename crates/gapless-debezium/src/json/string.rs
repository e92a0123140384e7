//! Finding the end of a token, and undoing escapes, many bytes at a time.

use wide::u8x16;

use super::{JsonError, Result};

const LANES: usize = 16;
const BLOCK: usize = 64;
/// A block, and the bytes after it that a copy may touch.
const WINDOW: usize = BLOCK + LANES;

#[inline(always)]
fn lanes(bytes: &[u8], at: usize) -> u8x16 {
    u8x16::from_array(
        *bytes[at..]
            .first_chunk()
            .expect("the caller has checked the length"),
    )
}

#[inline(always)]
fn equal(bytes: u8x16, byte: u8) -> u8x16 {
    bytes.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn at_most(bytes: u8x16, limit: u8) -> u8x16 {
    bytes.min(u8x16::splat(limit)).simd_eq(bytes)
}

/// The first place from `at` that `stops` marks, or the end. The two functions must agree.
#[inline(always)]
fn find(
    text: &[u8],
    mut at: usize,
    stops: impl Fn(u8x16) -> u8x16,
    stops_at: impl Fn(u8) -> bool,
) -> usize {
    let last_start = text.len().saturating_sub(LANES - 1);
    while at < last_start {
        match stops(lanes(text, at)).to_bitmask() {
            0 => at += LANES,
            found => return at + found.trailing_zeros() as usize,
        }
    }
    while text.get(at).is_some_and(|byte| !stops_at(*byte)) {
        at += 1;
    }
    at
}

#[inline(always)]
pub(super) fn digits_end(text: &[u8], at: usize) -> usize {
    find(
        text,
        at,
        |bytes| at_most(bytes - u8x16::splat(b':'), !10),
        |byte| !byte.is_ascii_digit(),
    )
}

/// Given the place after a string's opening quote, gives the place after its closing one, and whether it has escapes.
#[inline(always)]
pub(super) fn end(text: &[u8], at: usize) -> Result<(usize, bool)> {
    let stops = |bytes| equal(bytes, b'"') | equal(bytes, b'\\') | at_most(bytes, 0x1f);
    let at = find(text, at, stops, |byte| {
        matches!(byte, b'"' | b'\\' | ..=0x1f)
    });
    match text.get(at) {
        Some(b'"') => Ok((at + 1, false)),
        _ => Ok((walk::<false>(text, at, &mut [])?.0, true)),
    }
}

/// As [`end`], but writes the bytes that the string stands for to `buffer`, and gives their number.
/// `buffer` only grows, so it is best reused.
pub(super) fn unescape(text: &[u8], at: usize, buffer: &mut Vec<u8>) -> Result<(usize, usize)> {
    let room = text.len() - at + WINDOW;
    if buffer.len() < room {
        buffer.resize(room, 0);
    }
    walk::<true>(text, at, buffer)
}

/// Steps over `\"` and `\\` by whole blocks, and looks singly only at other escapes.
#[inline(never)]
fn walk<const COPY: bool>(text: &[u8], mut at: usize, output: &mut [u8]) -> Result<(usize, usize)> {
    let mut length = 0;
    loop {
        let rest = &text[at..];
        let mut padded;
        let window = match rest.first_chunk() {
            Some(window) => window,
            None => {
                padded = [0; WINDOW];
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        let (pairs, stops) = classify(window);
        let span = stops.trailing_zeros() as usize;
        if COPY {
            let before_stop = stops.wrapping_sub(1) & !stops;
            let target = output[length..]
                .first_chunk_mut()
                .expect("there is room for a window");
            length += span - copy_without(window, pairs & before_stop, before_stop, target);
        }
        at += span;
        if stops != 0 {
            if text.get(at) == Some(&b'"') {
                return Ok((at + 1, length));
            }
            let (letter, width) = escape(&text[at..])?;
            at += width;
            if COPY {
                length += letter.encode_utf8(&mut output[length..]).len();
            }
        }
    }
}

/// One bit for each byte of a block: the backslashes that start `\"` or `\\`, and what else is not plain text.
#[inline(always)]
fn classify(window: &[u8; WINDOW]) -> (u64, u64) {
    const ODD_BITS: u64 = 0xaaaa_aaaa_aaaa_aaaa;
    let (mut quotes, mut backslashes, mut controls) = (0, 0, 0);
    for at in [0, LANES, 2 * LANES, 3 * LANES] {
        let bytes = lanes(window, at);
        quotes |= u64::from(equal(bytes, b'"').to_bitmask()) << at;
        backslashes |= u64::from(equal(bytes, b'\\').to_bitmask()) << at;
        controls |= u64::from(at_most(bytes, 0x1f).to_bitmask()) << at;
    }
    // The borrow runs along each row of backslashes and leaves every other one, as in simdjson.
    let escapes =
        ((backslashes << 1 | ODD_BITS).wrapping_sub(backslashes) ^ ODD_BITS) & backslashes;
    let pairs = escapes & (quotes | backslashes) >> 1;
    (
        pairs,
        (quotes | backslashes | controls) & !(pairs | pairs << 1),
    )
}

/// Copies the `wanted` start of a block without the `dropped` bytes, and returns how many those are.
#[inline(always)]
fn copy_without(
    window: &[u8; WINDOW],
    dropped: u64,
    wanted: u64,
    target: &mut [u8; WINDOW],
) -> usize {
    // Each copy moves sixteen bytes, of which the next overwrites some.
    let mut starts = (dropped | 0x0001_0001_0001_0001) & wanted;
    let mut removed = 0;
    while starts != 0 {
        let at = starts.trailing_zeros() as usize;
        let skip = (dropped >> at & 1) as usize;
        target[(at - removed) % BLOCK..][..LANES].copy_from_slice(&window[at + skip..][..LANES]);
        (starts, removed) = (starts & (starts - 1), removed + skip);
    }
    removed
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn escape(text: &[u8]) -> Result<(char, usize)> {
    let digit = |unit: u16, byte: &u8| Some(unit << 4 | char::from(*byte).to_digit(16)? as u16);
    let unit = |at: usize| {
        text.get(at..)?
            .strip_prefix(b"\\u")?
            .first_chunk::<4>()?
            .iter()
            .try_fold(0, digit)
    };
    Ok(match text {
        [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => (char::from(*byte), 2),
        [b'\\', b'b', ..] => ('\u{8}', 2),
        [b'\\', b'f', ..] => ('\u{c}', 2),
        [b'\\', b'n', ..] => ('\n', 2),
        [b'\\', b'r', ..] => ('\r', 2),
        [b'\\', b't', ..] => ('\t', 2),
        [b'\\', b'u', _, _, _, _, ..] => {
            let first = unit(0).ok_or(JsonError::Invalid)?;
            let second = if first < 0xd800 { None } else { unit(6) };
            match char::decode_utf16([first].into_iter().chain(second)).next() {
                Some(Ok(letter)) => (letter, 6 * letter.len_utf16()),
                _ => (char::REPLACEMENT_CHARACTER, 6),
            }
        }
        [] | [b'\\'] | [b'\\', b'u', ..] => return Err(JsonError::CutOff),
        _ => return Err(JsonError::Invalid),
    })
}
