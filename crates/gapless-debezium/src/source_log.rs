//! Reading a source log.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use gapless_core::{Key, Op, Position, SourceLine};

use crate::decode::Names;
use crate::dump::chunks::{Chunk, Chunker, is_status_line};
use crate::dump::parallel::InOrder;
use crate::input::{self, InputError};
use crate::json::{Cursor, Json, JsonError};

/// The lines of a source log, read as they are asked for. The first error ends it.
pub struct SourceLog {
    path: PathBuf,
    chunks: InOrder<Parsed>,
    /// The present chunk's lines.
    ready: std::vec::IntoIter<(u64, Result<SourceLine, String>)>,
    /// The lines before the present chunk, and those up to its end.
    lines_before: u64,
    lines_read: u64,
    line: u64,
    has_failed: bool,
    cut_off: Option<InputError>,
}

impl SourceLog {
    /// It may be compressed, and `-` is standard input.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, InputError> {
        let (chunker, mut names) = (Chunker::new(input::open(path.as_ref())?), Names::default());
        Ok(Self {
            chunks: InOrder::start(chunker, move |chunk| Parsed::new(chunk, &mut names)),
            path: path.as_ref().into(),
            ready: Vec::new().into_iter(),
            lines_before: 0,
            lines_read: 0,
            line: 0,
            has_failed: false,
            cut_off: None,
        })
    }

    /// An error at the line last returned.
    pub fn error(&self, message: impl Display) -> InputError {
        InputError::new(
            &self.path,
            Some(self.line).filter(|line| *line > 0),
            message,
        )
    }

    /// The log's last line, if it was cut off and so left out.
    pub fn cut_off(&self) -> Option<&InputError> {
        self.cut_off.as_ref()
    }

    fn refill(&mut self) -> Result<(), InputError> {
        while self.ready.len() == 0
            && let Some(parsed) = self.chunks.next()
        {
            let at = |line| Some(self.lines_read + 1 + line);
            let parsed = parsed.map_err(|error| InputError::new(&self.path, at(0), error))?;
            self.cut_off = parsed.cut_off.map(|line| {
                InputError::new(
                    &self.path,
                    at(line),
                    "the last line is cut off, and was left out",
                )
            });
            (self.ready, self.lines_before) = (parsed.lines.into_iter(), self.lines_read);
            self.lines_read += parsed.line_ends;
        }
        Ok(())
    }
}

/// One chunk's lines, each with the number of lines before it in the chunk.
#[derive(Default)]
struct Parsed {
    lines: Vec<(u64, Result<SourceLine, String>)>,
    line_ends: u64,
    cut_off: Option<u64>,
}

impl Parsed {
    fn new(chunk: &Chunk, names: &mut Names) -> Self {
        let mut parsed = Self::default();
        parsed.line_ends = chunk.pieces(|piece| match Members::read(piece.text) {
            Ok(members) => parsed
                .lines
                .push((piece.line, members.convert(piece.text, names))),
            Err(_) if is_status_line(piece.text) => {}
            Err(JsonError::CutOff) if piece.is_unterminated => parsed.cut_off = Some(piece.line),
            Err(error) => parsed
                .lines
                .push((piece.line, Err(format!("this line {error}")))),
        });
        parsed
    }
}

impl Iterator for SourceLog {
    type Item = Result<SourceLine, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        let result = match self.refill() {
            Ok(()) => {
                let (line, result) = self.ready.next()?;
                self.line = self.lines_before + 1 + line;
                result.map_err(|message| self.error(message))
            }
            Err(error) => Err(error),
        };
        self.has_failed = result.is_err();
        Some(result)
    }
}

#[derive(Default)]
struct Members<'a> {
    kind: Json<'a>,
    xid: Json<'a>,
    lsn: Json<'a>,
    table: Json<'a>,
    op: Json<'a>,
    key: Json<'a>,
}

impl<'a> Members<'a> {
    fn read(text: &'a [u8]) -> Result<Self, JsonError> {
        let (mut members, mut cursor) = (Self::default(), Cursor::new(text));
        cursor.values(
            #[inline(always)]
            |name, value| match name {
                b"type" => members.kind = value,
                b"xid" => members.xid = value,
                b"lsn" => members.lsn = value,
                b"table" => members.table = value,
                b"op" => members.op = value,
                b"key" => members.key = value,
                _ => {}
            },
        )?;
        cursor.end().map(|()| members)
    }

    /// Serde buffers a tagged enum's members, so it reads only the kinds of line that are rare.
    fn convert(&self, text: &[u8], names: &mut Names) -> Result<SourceLine, String> {
        let number = |name: &str, value: Json<'_>| {
            value
                .u64()
                .ok_or_else(|| format!("`{name}` must be a whole number"))
        };
        let lsn = || number("lsn", self.lsn).map(Position);
        match self.kind.quoted() {
            Some(b"commit") => Ok(SourceLine::Commit {
                xid: number("xid", self.xid)?,
                lsn: lsn()?,
            }),
            Some(b"change") => Ok(SourceLine::Change {
                xid: number("xid", self.xid)?,
                lsn: lsn()?,
                table: names.get(&self.table.bytes().ok_or("`table` must be text")?),
                op: (self
                    .op
                    .quoted()
                    .and_then(|code| Op::from_code(str::from_utf8(code).ok()?)))
                .ok_or("`op` must be c, u, d or t")?,
                key: match str::from_utf8(self.key.0) {
                    _ if self.key.is_null() => None,
                    Ok(key) if self.key.is_object() => Some(Key::new(key)),
                    Ok(_) => return Err("`key` must be an object or null".into()),
                    Err(_) => return Err("`key` is not UTF-8".into()),
                },
            }),
            Some(_) => serde_json::from_slice(text).map_err(|error| {
                let message = error.to_string();
                message
                    .split(" at line ")
                    .next()
                    .unwrap_or_default()
                    .to_owned()
            }),
            None => Err("this line has no `type`, so the file is not a source log".into()),
        }
    }
}
