//! The stack itself.

use anyhow::Result;
use gapless_lab::{Server, Stack, StackOptions, wait_until};

#[test]
#[ignore = "needs Docker"]
fn changes_flow_after_each_server_has_crashed() -> Result<()> {
    let stack = Stack::start(&StackOptions {
        secure_broker: true,
        ..StackOptions::default()
    })?;
    stack
        .connect()
        .register("shop", &stack.create_shop("shop_2")?)?;
    let wait_for_order = |id: u32| {
        let key = format!(r#"{{"id":{id}}}"#);
        wait_until("the latest order", || {
            Ok(stack.broker().records("shop_2")?.iter().any(|record| {
                record.topic.as_deref() == Some("shop_2.public.orders")
                    && record.key.as_deref() == Some(key.as_bytes())
            }))
        })
    };
    wait_for_order(50)?;

    for server in [Server::Connect, Server::Kafka, Server::Postgres] {
        stack.kill(server)?;
    }
    for server in [Server::Postgres, Server::Kafka, Server::Connect] {
        stack.restart(server)?;
    }
    let insert = "INSERT INTO orders VALUES (1000, 1, 100)";
    stack.database("shop_2")?.batch_execute(insert)?;
    wait_for_order(1000)
}
