//! Tests on real Postgres, Kafka and Debezium: `cargo test --test real -- --ignored`.

mod conformance;
mod live;
mod scenarios;
mod soak;
mod stack;
