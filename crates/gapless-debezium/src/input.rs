//! Opening the files that users give, and naming places in them.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

/// The longest record or line that is read.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

pub(crate) const TOO_LONG: &str = "this record is longer than the limit of 64 MiB";

/// Input that cannot be read, with its place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct InputError {
    pub file: String,
    pub line: Option<u64>,
    pub message: String,
}

impl InputError {
    pub(crate) fn new(path: &Path, line: Option<u64>, message: impl Display) -> Self {
        Self {
            file: if is_stdin(path) {
                "standard input".into()
            } else {
                path.display().to_string()
            },
            line,
            message: message.to_string(),
        }
    }
}

impl Display for InputError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(formatter, "{}:{line}: {}", self.file, self.message),
            None => write!(formatter, "{}: {}", self.file, self.message),
        }
    }
}

pub(crate) type Reader = Box<dyn Read + Send>;

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Opens a file, or standard input for `-`, as plain text.
pub(crate) fn open(path: &Path) -> Result<Reader, InputError> {
    let opened = if is_stdin(path) {
        plain_text(Box::new(io::stdin()))
    } else {
        File::open(path).and_then(|file| plain_text(Box::new(file)))
    };
    opened.map_err(|error| InputError::new(path, None, error))
}

/// Undoes gzip, zstd and UTF-16. Other bytes stay as they are, since kcat prints Avro unchanged.
pub(crate) fn plain_text(mut reader: Reader) -> io::Result<Reader> {
    let mut magic = Vec::new();
    reader.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = io::Cursor::new(magic.clone()).chain(reader);
    let unpacked: Reader = match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::new(whole)?)
        }
        _ => Box::new(whole),
    };
    let mut decoding = encoding_rs_io::DecodeReaderBytesBuilder::new();
    Ok(Box::new(
        decoding.utf8_passthru(true).strip_bom(true).build(unpacked),
    ))
}

/// Writes a source-log line, a [`RawRecord`](crate::RawRecord) or any other value as one line of JSON.
pub fn write_line(writer: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *writer, value)?;
    writer.write_all(b"\n")
}
