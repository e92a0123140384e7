//! Places in a source's log.

use serde::{Deserialize, Serialize};

/// A place in one connector's source log. Positions are compared, never subtracted.
///
/// A range `from..to` holds the transactions whose commit is after `from` and at or before `to`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Position(pub u64);

impl Position {
    pub const START: Self = Self(0);
    pub const END: Self = Self(u64::MAX);

    /// With [`Self::after`], makes the smallest range around a position.
    pub(crate) fn before(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub(crate) fn after(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// Reads an LSN as Postgres prints it (`16/B374D848`) or as Debezium's integer.
impl std::str::FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let half = |digits| u32::from_str_radix(digits, 16).map(u64::from);
        match text.split_once('/') {
            Some((high, low)) => half(high).and_then(|high| Ok(high << 32 | half(low)?)),
            None => text.parse(),
        }
        .map(Self)
        .map_err(|_| format!("`{text}` is not a position such as 16/B374D848 or 97500059720"))
    }
}

/// The kind of database behind a connector, which gives its positions their meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// An LSN.
    #[default]
    Postgres,
    /// The binlog file's number in the high half, and the offset in the low half.
    MySql,
    /// As MySQL.
    MariaDb,
    /// The first two groups of the commit LSN.
    SqlServer,
    /// An SCN.
    Oracle,
    /// The cluster time: seconds in the high half, and the increment in the low half.
    MongoDb,
    /// A plain number.
    Other,
}

impl Dialect {
    /// Writes a position as its database does.
    pub fn show(self, Position(position): Position) -> String {
        let (high, low) = (position >> 32, position & 0xffff_ffff);
        match self {
            Self::Postgres => format!("{high:X}/{low:X}"),
            Self::MySql | Self::MariaDb => format!("{high:06}:{low}"),
            Self::SqlServer => format!("{high:08x}:{low:08x}"),
            Self::MongoDb => format!("{high}.{low}"),
            Self::Oracle | Self::Other => position.to_string(),
        }
    }
}
