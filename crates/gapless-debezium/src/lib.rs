//! Debezium's wire: records to and from bytes, dumps, connector configs and signals.

mod raw;

pub use raw::RawRecord;
