//! Makes and inspects UUIDs, also under the names of the extension `uuid-ossp`.

use uuid::{Timestamp, Uuid, Variant};

use crate::datetime::{SECOND, from_unix_micros, to_unix_micros};
use crate::{Call, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    registry.define("gen_random_uuid() -> uuid; uuidv4() -> uuid", |_, _| value(Uuid::new_v4())).volatile();
    registry.define("uuidv7() -> uuid", |_, _| value(Uuid::now_v7())).volatile();
    registry.define("uuidv7(shift interval) -> uuid", shifted).volatile();
    registry.define("uuid_extract_version(uuid) -> int2", |_, args| {
        Ok(standard(&args[0]).map(|id| id.get_version_num()).into())
    });
    registry.define("uuid_extract_timestamp(uuid) -> timestamptz", |_, args| {
        let timed = standard(&args[0]).filter(|id| matches!(id.get_version_num(), 1 | 7));
        Ok(timed.and_then(instant).map(Value::Timestamp).into())
    });

    let first = registry.all().len();
    registry.define("uuid_nil() -> uuid", |_, _| value(Uuid::nil()));
    registry.define("uuid_ns_dns() -> uuid", |_, _| value(Uuid::NAMESPACE_DNS));
    registry.define("uuid_ns_url() -> uuid", |_, _| value(Uuid::NAMESPACE_URL));
    registry.define("uuid_ns_oid() -> uuid", |_, _| value(Uuid::NAMESPACE_OID));
    registry.define("uuid_ns_x500() -> uuid", |_, _| value(Uuid::NAMESPACE_X500));
    registry
        .define("uuid_generate_v1() -> uuid; uuid_generate_v1mc() -> uuid", |_, _| {
            // A random multicast address, so that no machine's own is given away.
            let mut node: [u8; 6] = rand::random();
            node[0] |= 3;
            value(Uuid::now_v1(&node))
        })
        .volatile();
    registry.define("uuid_generate_v3(namespace uuid, name text) -> uuid", |_, args| {
        value(Uuid::new_v3(&Uuid::from_bytes(args[0].as_uuid()), args[1].as_bytes()))
    });
    registry.define("uuid_generate_v4() -> uuid", |_, _| value(Uuid::new_v4())).volatile();
    registry.define("uuid_generate_v5(namespace uuid, name text) -> uuid", |_, args| {
        value(Uuid::new_v5(&Uuid::from_bytes(args[0].as_uuid()), args[1].as_bytes()))
    });
    registry.since(first).extension("uuid-ossp");
}

fn value(id: Uuid) -> Result<Value> {
    Ok(Value::Uuid(id.into_bytes()))
}

fn standard(value: &Value) -> Option<Uuid> {
    Some(Uuid::from_bytes(value.as_uuid())).filter(|id| id.get_variant() == Variant::RFC4122)
}

fn instant(id: Uuid) -> Option<i64> {
    const GREGORIAN_TO_UNIX_MICROS: i64 = 12_219_292_800 * SECOND;
    let timestamp: Timestamp = id.get_timestamp()?;
    Some(from_unix_micros(match id.get_version_num() {
        1 => timestamp.to_gregorian().0 as i64 / 10 - GREGORIAN_TO_UNIX_MICROS,
        _ => (id.as_u128() >> 80) as i64 * 1000,
    }))
}

/// Keeps the counter and random bits of a fresh UUID, so that those with one shift still ascend.
fn shifted(call: &Call, args: &[Value]) -> Result<Value> {
    let fresh = Uuid::now_v7();
    let now = instant(fresh).expect("version 7 holds a time");
    match to_unix_micros(args[0].as_interval().add_to(now, &call.env.formats().time_zone)?) / 1000 {
        millis @ 0..0x1_0000_0000_0000 => value(Uuid::from_u128((millis as u128) << 80 | fresh.as_u128() << 48 >> 48)),
        _ => bail!(DATETIME_FIELD_OVERFLOW, "timestamp out of range for UUID version 7"),
    }
}
