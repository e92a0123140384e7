//! Tests on real Postgres, Kafka and Debezium: `cargo test --test real -- --ignored`.

mod live;
mod soak;
mod stack;
