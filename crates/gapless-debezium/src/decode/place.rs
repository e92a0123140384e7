//! Each connector's way of telling a change's place in the log, and its transaction.

use gapless_core::{Dialect, Gtid, Name, Position, PreviousCommit};
use xxhash_rust::xxh3::xxh3_64;

use super::fields::Source;
use crate::json::parse_u64;

/// `connector` is `source.connector`, or the header that repeats it.
pub(super) fn dialect(connector: Option<&[u8]>, source: &Source<'_>) -> Dialect {
    match connector {
        Some(b"postgresql") => Dialect::Postgres,
        Some(b"mysql") => Dialect::MySql,
        Some(b"mariadb") => Dialect::MariaDb,
        Some(b"sqlserver") => Dialect::SqlServer,
        Some(b"oracle") => Dialect::Oracle,
        Some(b"mongodb") => Dialect::MongoDb,
        Some(_) => Dialect::Other,
        None if source.file.is_present() => Dialect::MySql,
        None if source
            .commit
            .token()
            .is_some_and(|commit| commit.contains(&b':')) =>
        {
            Dialect::SqlServer
        }
        None if source.commit.is_present() => Dialect::Oracle,
        None => Dialect::Postgres,
    }
}

/// The change's position, and the position by which it is in commit order.
pub(super) fn place(dialect: Dialect, source: &Source<'_>) -> (Option<Position>, PreviousCommit) {
    let halves =
        |high: u64, low: u64| (high | low <= u32::MAX.into()).then_some(Position(high << 32 | low));
    let number = source.position.u64();
    let position = match dialect {
        Dialect::Postgres | Dialect::Other => {
            let printed = || source.position.text()?.parse().ok();
            let sequence = source
                .sequence
                .token()
                .filter(|_| dialect == Dialect::Postgres);
            return (
                number.map(Position).or_else(printed),
                sequence.map_or(PreviousCommit::Unknown, previous_commit),
            );
        }
        Dialect::Oracle => {
            // Each redo thread of a cluster has its own commit order.
            let commit = source
                .commit
                .u64()
                .filter(|_| source.redo_thread.u64().is_none_or(|thread| thread <= 1));
            return (
                number.map(Position),
                commit
                    .map(Position)
                    .map_or(PreviousCommit::Unknown, PreviousCommit::At),
            );
        }
        Dialect::MySql | Dialect::MariaDb => source
            .file
            .token()
            .and_then(|file| in_binlog(file, number?)),
        Dialect::SqlServer => source.commit.token().and_then(sql_server_lsn),
        Dialect::MongoDb => source
            .time_ms
            .u64()
            .and_then(|time_ms| halves(time_ms / 1000, number?)),
    };
    (
        position,
        position.map_or(PreviousCommit::Unknown, PreviousCommit::At),
    )
}

fn halves(high: u64, low: u64) -> Option<Position> {
    (high | low <= u32::MAX.into()).then_some(Position(high << 32 | low))
}

/// MariaDB 11.4 and later can leave an event's offset at zero.
fn in_binlog(file: &[u8], offset: u64) -> Option<Position> {
    halves(
        parse_u64(file.rsplit(|byte| *byte == b'.').next()?)?,
        offset,
    )
    .filter(|_| offset > 0)
}

fn sql_server_lsn(lsn: &[u8]) -> Option<Position> {
    let mut groups = lsn.split(|byte| *byte == b':').map(hexadecimal);
    let (file, block, _slot) = (groups.next()??, groups.next()??, groups.next()??);
    halves(file, block)
}

/// Without GTIDs, MySQL names a transaction `file=binlog.000002,pos=690`. SQL Server names it by its commit.
pub(super) fn in_transaction_id(id: &[u8]) -> Option<Position> {
    match str::from_utf8(id).ok()?.split_once(",pos=") {
        Some((file, offset)) => in_binlog(file.as_bytes(), offset.parse().ok()?),
        None => sql_server_lsn(id),
    }
}

/// Reads the first element of `sequence`, which is a JSON array in a JSON string.
fn previous_commit(sequence: &[u8]) -> PreviousCommit {
    let start = sequence
        .iter()
        .take_while(|byte| matches!(byte, b'[' | b'\\' | b'"' | b' '))
        .count();
    match atoi_simd::parse_prefix_pos::<u64, false>(&sequence[start..]) {
        Ok((commit, _)) => PreviousCommit::At(Position(commit)),
        Err(_) if sequence[start..].starts_with(b"null") => PreviousCommit::None,
        Err(_) => PreviousCommit::Unknown,
    }
}

fn hexadecimal(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// The number that stands for a transaction id, and the LSN in it. Postgres has `xid:lsn`, or in Debezium 1.x `xid`.
pub(super) fn transaction(id: &[u8]) -> (u64, Option<Position>) {
    let postgres = atoi_simd::parse_prefix_pos::<u64, false>(id)
        .ok()
        .and_then(|(xid, length)| match &id[length..] {
            [] => Some((xid, None)),
            [b':', lsn @ ..] => Some((xid, Some(Position(parse_u64(lsn)?)))),
            _ => None,
        });
    postgres.unwrap_or_else(|| (xxh3_64(id), None))
}

/// MySQL has `uuid:n` or `uuid:tag:n`, and MariaDB has `domain-server-n`.
pub(super) fn gtid(id: &[u8]) -> Option<Gtid> {
    let text = str::from_utf8(id).ok()?;
    let (origin, sequence) = match text.rsplit_once(':') {
        Some((origin, _)) if origin.matches('-').count() < 4 || origin.contains(['{', '=']) => {
            return None;
        }
        Some(parts) => parts,
        None => {
            let (domain, rest) = text.split_once('-')?;
            let (server, sequence) = rest.split_once('-')?;
            domain.parse::<u32>().and(server.parse::<u32>()).ok()?;
            (domain, sequence)
        }
    };
    Some(Gtid {
        origin: Name::new(origin),
        sequence: sequence.parse().ok()?,
    })
}

/// The high half of a `runId`, which holds the task's start time.
pub(super) fn run(uuid: &[u8]) -> Option<u64> {
    let uuid = uuid
        .strip_prefix(b"\"")
        .unwrap_or(uuid)
        .first_chunk::<18>()?;
    let mut digits = [0; 16];
    digits[..8].copy_from_slice(&uuid[..8]);
    digits[8..12].copy_from_slice(&uuid[9..13]);
    digits[12..].copy_from_slice(&uuid[14..]);
    let value = |digit: u8| u64::from((digit & 0xf) + 9 * (digit >> 6));
    (uuid[8] == b'-').then(|| {
        digits
            .into_iter()
            .fold(0, |run, digit| run << 4 | value(digit))
    })
}
