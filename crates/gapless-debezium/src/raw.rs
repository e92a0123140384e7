use bytes::Bytes;
use gapless_core::Name;

/// A Kafka record before decoding. A dump may have thrown its topic, partition, offset or key away.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawRecord {
    pub topic: Option<Name>,
    pub partition: Option<u32>,
    pub offset: Option<u64>,
    pub timestamp_ms: Option<i64>,
    pub headers: Vec<(Name, Option<Bytes>)>,
    pub key: Option<Bytes>,
    /// The dump has no key column, so `key` says nothing.
    pub key_omitted: bool,
    pub value: Option<Bytes>,
}
