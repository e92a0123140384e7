//! Tests on real Postgres, Kafka and Debezium: `cargo test --test real -- --ignored`.

mod soak;
mod live;
mod stack;
