//! One script of transactions must give the same records in the simulator as on real servers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use gapless_debezium::RawRecord;
use gapless_lab::{Lab, Outcome};
use gapless_scenario::{Property, Scenario};
use gapless_sim::Keep;
use serde_json::{Value, json};

#[test]
#[ignore = "needs Docker"]
fn the_simulator_writes_the_records_that_debezium_does() -> Result<()> {
    let bare = Scenario::parse(include_str!("conformance.toml"), "conformance.toml")?;
    let mut wrapped = bare.clone();
    for name in [
        "key.converter.schemas.enable",
        "value.converter.schemas.enable",
    ] {
        wrapped
            .connector
            .insert(name.into(), Property::Switch(true));
    }
    // A wrapped key holds the topic prefix, which differs between the worlds, so its partition does too.
    wrapped
        .tables
        .iter_mut()
        .for_each(|table| table.partitions = 1);
    let mut defaults = bare.clone();
    defaults.connector.clear();

    let (mut lab, mut differences) = (Lab::new(|_| {}), Vec::new());
    for scenario in [bare, wrapped, defaults] {
        let Outcome::Played(real) = lab.play(&scenario)? else {
            bail!("skipped")
        };
        let real = normalise(&real.records, &real.connector["topic.prefix"])?;
        let simulated = gapless_sim::play(&scenario, Keep::Artifacts)?
            .artifacts
            .context("no dump")?;
        let simulated = normalise(&simulated.dump, "shop")?;
        assert!(real.len() > 20, "only {} records", real.len());
        for place in real.keys().chain(simulated.keys()).collect::<BTreeSet<_>>() {
            // As text, so that the order of fields counts.
            let [real, simulated] =
                [&real, &simulated].map(|world| json!(world.get(place)).to_string());
            if real != simulated {
                differences.push(format!(
                    "{place:?}\n     real: {real}\nsimulated: {simulated}"
                ));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}

/// Records by topic, partition and offset, with times blanked and each address replaced by its rank.
fn normalise(records: &[RawRecord], prefix: &str) -> Result<BTreeMap<(String, u32, u64), Value>> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(prefix, "shop");
    let parse =
        |bytes: Option<&[u8]>| serde_json::from_str::<Value>(&bytes.map_or("null".into(), text));
    let mut normal = BTreeMap::new();
    for record in records {
        let topic = text(record.topic.as_deref().context("no topic")?.as_bytes());
        // A stack that is shared keeps each run's outbox topics apart by its prefix.
        let topic = topic.replace("shop.outbox.", "outbox.");
        let offset = record.offset.context("no offset")?;
        // How many heartbeats there are is a matter of timing.
        if topic.starts_with("__debezium-heartbeat") && offset > 0 {
            continue;
        }
        let headers = record
            .headers
            .iter()
            .map(|(name, value)| match name.ends_with("runId") {
                true => json!([name, value.as_ref().map(|id| id.len())]),
                false => json!([name, value.as_deref().map(text)]),
            });
        let headers: Vec<_> = headers.collect();
        let fields = json!({"headers": headers, "key": parse(record.key.as_deref())?, "value": parse(record.value.as_deref())?});
        normal.insert(
            (topic, record.partition.context("no partition")?, offset),
            fields,
        );
    }
    let mut seen: BTreeMap<Address, BTreeSet<u64>> = BTreeMap::new();
    for record in normal.values().cloned() {
        rewrite(&mut { record }, &mut |kind, number| {
            seen.entry(kind).or_default().insert(number);
            number
        });
    }
    for record in normal.values_mut() {
        rewrite(record, &mut |kind, number| {
            seen[&kind].range(..number).count() as u64
        });
    }
    Ok(normal)
}

/// Each kind is ranked by itself: whether a commit ends just where a row starts depends on Postgres's own writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Address {
    Transaction,
    Snapshot,
    Row,
    Commit,
}

type Map<'a> = dyn FnMut(Address, u64) -> u64 + 'a;

fn rewrite(record: &mut Value, map: &mut Map) {
    let value = payload(&mut record["value"]);
    blank_times(value);
    let row = if value["op"] == "r" {
        Address::Snapshot
    } else {
        Address::Row
    };
    let marker = if value["status"] == "END" {
        Address::Commit
    } else {
        Address::Row
    };
    let is_marker = value["status"].is_string();
    let xid = if value["op"] == "r" {
        Address::Snapshot
    } else {
        Address::Transaction
    };
    for (pointer, kinds) in [
        ("/source/txId", [xid; 2]),
        ("/source/lsn", [row; 2]),
        ("/source/sequence", [Address::Commit, row]),
        ("/transaction/id", [Address::Transaction, row]),
        ("/id", [Address::Transaction, marker]),
    ] {
        if let Some(field) = value.pointer_mut(pointer) {
            rewrite_numbers(field, kinds, map);
        }
    }
    // Debezium lists them in the order of a hash table.
    if let Some(Value::Array(counts)) = value.get_mut("data_collections") {
        counts.sort_by_key(Value::to_string);
    }
    if is_marker {
        rewrite_numbers(
            &mut payload(&mut record["key"])["id"],
            [Address::Transaction, marker],
            map,
        );
    }
}

/// A number, or text that holds two, as `7:5120` and `["5000","5120"]` do.
fn rewrite_numbers(field: &mut Value, kinds: [Address; 2], map: &mut Map) {
    if let Some(number) = field.as_u64() {
        *field = map(kinds[0], number).into();
    } else if let Some(text) = field.as_str() {
        let parts = text
            .split_inclusive([':', ','])
            .zip(kinds)
            .map(|(part, kind)| {
                let digits = part.trim_matches(|letter: char| !letter.is_ascii_digit());
                digits.parse().map_or(part.into(), |number| {
                    part.replace(digits, &map(kind, number).to_string())
                })
            });
        *field = parts.collect::<String>().into();
    }
}

fn payload(value: &mut Value) -> &mut Value {
    if value.get("schema").is_some() {
        &mut value["payload"]
    } else {
        value
    }
}

/// Keeps the number of digits, which shows the unit.
fn blank_times(value: &mut Value) {
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        match field {
            Value::Number(time) if name.starts_with("ts_") => {
                *field = time.to_string().len().into()
            }
            _ => blank_times(field),
        }
    }
}
