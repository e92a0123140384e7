//! Reading a source log.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use gapless_core::{Key, Op, Position, SourceLine};

use crate::decode::Names;
use crate::dump::chunks::{Chunk, Chunker, is_status_line};
use crate::input::{self, InputError};
use crate::json::{Cursor, Json, JsonError};

/// The lines of a source log, read as they are asked for. The first error ends it.
pub struct SourceLog {
    path: PathBuf,
    chunker: Chunker,
    chunk: Chunk,
    names: Names,
    /// The chunk's lines with their numbers, last first.
    ready: Vec<(u64, Result<SourceLine, String>)>,
    lines_read: u64,
    line: u64,
    has_failed: bool,
    cut_off: Option<InputError>,
}

impl SourceLog {
    /// It may be compressed, and `-` is standard input.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, InputError> {
        Ok(Self {
            chunker: Chunker::new(input::open(path.as_ref())?),
            path: path.as_ref().into(),
            chunk: Chunk::default(),
            names: Names::default(),
            ready: Vec::new(),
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
        while self.ready.is_empty() {
            let filled = self.chunker.next(&mut self.chunk);
            if !filled
                .map_err(|error| InputError::new(&self.path, Some(self.lines_read + 1), error))?
            {
                break;
            }
            let first_line = self.lines_read + 1;
            self.lines_read += self.chunk.pieces(|piece| {
                let line = first_line + piece.line;
                match Members::read(piece.text) {
                    Ok(members) => self
                        .ready
                        .push((line, members.convert(piece.text, &mut self.names))),
                    Err(_) if is_status_line(piece.text) => {}
                    Err(JsonError::CutOff) if piece.is_unterminated => {
                        self.cut_off = Some(InputError::new(
                            &self.path,
                            Some(line),
                            "the last line is cut off, and was left out",
                        ));
                    }
                    Err(error) => self.ready.push((line, Err(format!("this line {error}")))),
                }
            });
            self.ready.reverse();
        }
        Ok(())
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
                let (line, result) = self.ready.pop()?;
                self.line = line;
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
