//! A JSON reader that borrows bytes and builds nothing.
//!
//! Dumps need two things that general parsers lack: strings that are not UTF-8, as kcat prints Avro byte for byte, and
//! speed on JSON held in a string, where every sixth byte is an escape. Tests compare it with `serde_json`.

mod string;
mod value;

use std::borrow::Cow;
use std::fmt;

pub(crate) use value::{Json, parse_u64};

/// How deep a record's JSON or Avro may nest.
pub const MAX_DEPTH: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JsonError {
    Invalid,
    CutOff,
    TooDeep,
}

impl fmt::Display for JsonError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid => formatter.write_str("is not valid JSON"),
            Self::CutOff => formatter.write_str("ends in the middle of its JSON"),
            Self::TooDeep => write!(formatter, "is nested deeper than the limit of {MAX_DEPTH}"),
        }
    }
}

pub(crate) type Result<T> = std::result::Result<T, JsonError>;

/// Checks that `text` is one JSON value.
pub(crate) fn parse(text: &[u8]) -> Result<Json<'_>> {
    let mut cursor = Cursor::new(text);
    let value = cursor.value()?;
    cursor.end().map(|()| value)
}

/// `text` is the rest of a string after its opening quote.
#[cold]
fn unescaped(text: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let (_, length) = string::unescape(text, 0, &mut bytes)?;
    bytes.truncate(length);
    Ok(bytes)
}

#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
    depth: u32,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            at: 0,
            depth: 0,
        }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    /// Checks that only space is left.
    #[inline(always)]
    pub fn end(&mut self) -> Result<()> {
        match self.peek() {
            Err(JsonError::CutOff) => Ok(()),
            _ => Err(JsonError::Invalid),
        }
    }

    /// Skips space, and gives the next byte.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<u8> {
        loop {
            match *self.text.get(self.at).ok_or(JsonError::CutOff)? {
                byte if byte > b' ' => return Ok(byte),
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                _ => return Err(JsonError::Invalid),
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> Result<bool> {
        let found = self.text.get(self.at) == Some(&byte) || self.peek()? == byte;
        self.at += usize::from(found);
        Ok(found)
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<()> {
        self.eat(byte)?.then_some(()).ok_or(JsonError::Invalid)
    }

    /// Passes over the next value, checking its syntax.
    #[inline(always)]
    pub fn value(&mut self) -> Result<Json<'a>> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => self.at = string::end(self.text, start + 1)?.0,
            b'0'..=b'9' | b'-' => self.number()?,
            b'n' => self.word(b"null")?,
            b't' => self.word(b"true")?,
            b'f' => self.word(b"false")?,
            _ => self.apart(Self::container)?,
        }
        Ok(Json(&self.text[start..self.at]))
    }

    /// Reads a string's bytes, or any other value as it is written. Null gives None.
    #[inline(always)]
    pub fn bytes(&mut self) -> Result<Option<Cow<'a, [u8]>>> {
        if self.eat(b'"')? {
            return self.rest_of_string().map(Some);
        }
        let value = self.apart(Self::value)?;
        Ok((!value.is_null()).then_some(Cow::Borrowed(value.0)))
    }

    #[inline(always)]
    fn rest_of_string(&mut self) -> Result<Cow<'a, [u8]>> {
        let start = self.at;
        let (end, escaped) = string::end(self.text, start)?;
        self.at = end;
        Ok(if escaped {
            Cow::Owned(unescaped(&self.text[start..end])?)
        } else {
            Cow::Borrowed(&self.text[start..end - 1])
        })
    }

    /// If a string is next, writes its bytes to the start of `buffer` and gives their number.
    #[inline(always)]
    pub fn string_into(&mut self, buffer: &mut Vec<u8>) -> Result<Option<usize>> {
        if !self.eat(b'"')? {
            return Ok(None);
        }
        let (end, length) = string::unescape(self.text, self.at, buffer)?;
        self.at = end;
        Ok(Some(length))
    }

    /// Reads on in a function of its own. That gets a copy, so that the caller's cursor can stay in registers.
    #[inline(always)]
    pub fn apart<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        #[inline(never)]
        fn call<C, R>(cursor: &mut C, read: impl FnOnce(&mut C) -> R) -> R {
            read(cursor)
        }
        let mut copy = self.clone();
        let result = call(&mut copy, read);
        self.at = copy.at;
        result
    }

    #[inline(never)]
    fn skip(&mut self) -> Result<()> {
        self.value().map(drop)
    }

    /// Passes over `object`, whose syntax has been checked before, if that is what comes next.
    pub fn skip_known(&mut self, object: &[u8]) -> bool {
        let found = self.rest().starts_with(object);
        self.at += if found { object.len() } else { 0 };
        found
    }

    #[inline(never)]
    fn container(&mut self) -> Result<()> {
        let mut cursor = self.clone();
        match cursor.peek()? {
            b'{' => cursor.values(|_, _| {})?,
            b'[' => cursor.elements(
                #[inline(always)]
                |cursor| cursor.value().map(drop),
            )?,
            _ => return Err(JsonError::Invalid),
        }
        self.at = cursor.at;
        Ok(())
    }

    /// Calls `visit` with each member's name and value.
    #[inline(always)]
    pub fn values(&mut self, mut visit: impl FnMut(&[u8], Json<'a>)) -> Result<()> {
        self.members(
            #[inline(always)]
            |cursor, name| {
                visit(name, cursor.value()?);
                Ok(())
            },
        )
    }

    /// Calls `visit` with each member's name, to read its value. Anything but an object is passed over.
    #[inline(always)]
    pub fn members(&mut self, mut visit: impl FnMut(&mut Self, &[u8]) -> Result<()>) -> Result<()> {
        self.items(
            b'{',
            b'}',
            #[inline(always)]
            |cursor| {
                cursor.expect(b'"')?;
                let name = cursor.rest_of_string()?;
                cursor.expect(b':')?;
                visit(cursor, &name)
            },
        )
    }

    /// Calls `visit` to read each element. Anything but an array is passed over.
    #[inline(always)]
    pub fn elements(&mut self, visit: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.items(b'[', b']', visit)
    }

    #[inline(always)]
    fn items(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !self.eat(open)? {
            return self.apart(Self::skip);
        }
        if self.depth == MAX_DEPTH {
            return Err(JsonError::TooDeep);
        }
        if !self.eat(close)? {
            self.depth += 1;
            loop {
                item(self)?;
                if !self.eat(b',')? {
                    break;
                }
            }
            self.depth -= 1;
            self.expect(close)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn word<const LENGTH: usize>(&mut self, word: &[u8; LENGTH]) -> Result<()> {
        if self.rest().first_chunk() == Some(word) {
            self.at += LENGTH;
            Ok(())
        } else if word.starts_with(self.rest()) {
            Err(JsonError::CutOff)
        } else {
            Err(JsonError::Invalid)
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Result<()> {
        self.accept(b"-");
        if !self.accept(b"0") {
            self.digits()?;
        }
        if self.text.get(self.at) != Some(&b',') {
            if self.accept(b".") {
                self.digits()?;
            }
            if self.accept(b"eE") {
                self.accept(b"+-");
                self.digits()?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn accept<const COUNT: usize>(&mut self, any: &[u8; COUNT]) -> bool {
        let found = self
            .text
            .get(self.at)
            .is_some_and(|byte| any.iter().any(|wanted| wanted == byte));
        if found {
            self.at += 1;
        }
        found
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<()> {
        let start = self.at;
        self.at = string::digits_end(self.text, start);
        match self.at {
            at if at > start => Ok(()),
            at if at == self.text.len() => Err(JsonError::CutOff),
            _ => Err(JsonError::Invalid),
        }
    }
}

#[cfg(test)]
mod tests;
