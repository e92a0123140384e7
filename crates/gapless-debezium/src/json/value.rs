//! A value that has been checked but not yet converted.

use std::borrow::Cow;

use super::{Cursor, unescaped};

/// The text of one valid JSON value, or a header's bare text. It is empty for a member that is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Json<'a>(pub &'a [u8]);

impl<'a> Json<'a> {
    pub fn is_present(self) -> bool {
        !self.0.is_empty()
    }

    /// Null or absent.
    pub fn is_null(self) -> bool {
        matches!(self.0, [] | b"null")
    }

    pub fn is_object(self) -> bool {
        self.0.first() == Some(&b'{')
    }

    /// What stands between a string's quotes, escapes included.
    #[inline(always)]
    pub fn quoted(self) -> Option<&'a [u8]> {
        match self.0 {
            [b'"', inside @ .., _] => Some(inside),
            _ => None,
        }
    }

    /// A string without its quotes, or anything else as written. Escapes stay, so it suits codes and numbers.
    #[inline(always)]
    pub fn token(self) -> Option<&'a [u8]> {
        match self.0 {
            [b'"', inside @ .., _] => Some(inside),
            [] | b"null" => None,
            [b'{', ..] => self.branch_token(),
            bare => Some(bare),
        }
    }

    #[cold]
    fn branch_token(self) -> Option<&'a [u8]> {
        self.branch()
            .filter(|(_, value)| !value.is_object())?
            .1
            .token()
    }

    /// As [`token`](Self::token), with escapes undone.
    #[inline(always)]
    pub fn bytes(self) -> Option<Cow<'a, [u8]>> {
        let token = self.token()?;
        if token
            .iter()
            .fold(false, |found, byte| found | (*byte == b'\\'))
            && token.len() < self.0.len()
        {
            return unescaped(&[token, b"\""].concat()).ok().map(Cow::Owned);
        }
        Some(Cow::Borrowed(token))
    }

    pub fn text(self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    /// A whole number, quoted or not.
    #[inline]
    pub fn u64(self) -> Option<u64> {
        parse_u64(self.token()?)
    }

    #[inline]
    pub fn i64(self) -> Option<i64> {
        match self.token()? {
            [b'-', digits @ ..] => 0_i64.checked_sub_unsigned(parse_u64(digits)?),
            digits => parse_u64(digits)?.try_into().ok(),
        }
    }

    /// An object's member.
    pub fn get(self, wanted: &str) -> Json<'a> {
        let mut found = Json::default();
        self.each_member(|name, value| {
            if name == wanted.as_bytes() {
                found = value;
            }
        });
        found
    }

    pub fn each_member(self, visit: impl FnMut(&[u8], Json<'a>)) {
        // The text has been checked, so the only possible error is that of an absent value.
        let _ = Cursor::new(self.0).values(visit);
    }

    pub fn each_element(self, mut visit: impl FnMut(Json<'a>)) {
        let _ = Cursor::new(self.0).elements(|cursor| cursor.value().map(&mut visit));
    }

    /// Avro's JSON encoding writes a union's value as an object with one member, named for its type.
    #[cold]
    pub fn branch(self) -> Option<(Vec<u8>, Json<'a>)> {
        let mut members = Vec::new();
        self.each_member(|name, value| members.push((name.to_vec(), value)));
        members.pop().filter(|_| members.is_empty())
    }
}

#[inline]
pub(crate) fn parse_u64(digits: &[u8]) -> Option<u64> {
    let parse = |digits| atoi_simd::parse_pos::<u64, true>(digits).ok();
    // A data frame with nulls saves whole numbers as floats, which are exact below 2^53.
    parse(digits).or_else(|| parse(digits.strip_suffix(b".0")?).filter(|number| *number < 1 << 53))
}
