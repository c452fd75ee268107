//! The operators and functions of `inet`, `cidr`, `macaddr` and `macaddr8`.

use crate::CastContext::Implicit;
use crate::io::scalar::widen_mac;
use crate::{Body, Call, Inet, Registry, Result, Value, oid};

/// Declares bodies that take addresses.
macro_rules! on_addresses {
    ($registry:ident; $($declarations:literal => |$($name:ident),*| $result:expr,)*) => {$(
        $registry.define($declarations, |_, args| {
            let mut addresses = args.iter();
            $(let $name = addresses.next().expect("a declared argument").as_inet();)*
            Ok(Value::from($result))
        });
    )*};
}

pub(super) fn declare(registry: &mut Registry) {
    on_addresses! { registry;
        "inet >>= inet -> bool" => |a, b| a.covers(b),
        "inet <<= inet -> bool" => |a, b| b.covers(a),
        "inet >> inet -> bool" => |a, b| a.covers(b) && a.prefix_bits < b.prefix_bits,
        "inet << inet -> bool" => |a, b| b.covers(a) && b.prefix_bits < a.prefix_bits,
        "inet && inet -> bool" => |a, b| a.covers(b) || b.covers(a),
        "~ inet -> inet" => |a| a.with_number(!a.number()),
        "inet & inet -> inet" => |a, b| alike(a, b, "AND")?.with_number(a.number() & b.number()),
        "inet | inet -> inet" => |a, b| alike(a, b, "OR")?.with_number(a.number() | b.number()),
        "inet - inet -> int8" => |a, b| distance(a, b)?,
        "host(inet) -> text" => |a| a.host(),
        "abbrev(inet) -> text" => |a| a.text(false),
        "abbrev(cidr) -> text" => |a| abbreviate(a),
        "family(inet) -> int4" => |a| if a.is_v6 { 6 } else { 4 },
        "masklen(inet) -> int4" => |a| i64::from(a.prefix_bits),
        "network(inet) -> cidr" => |a| a.network(),
        "broadcast(inet) -> inet" => |a| a.with_number(a.number() | a.host_mask()),
        "netmask(inet) -> inet" => |a| a.with_number(!a.host_mask()).with_prefix(a.max_bits()),
        "hostmask(inet) -> inet" => |a| a.with_number(a.host_mask()).with_prefix(a.max_bits()),
        "inet_same_family(inet, inet) -> bool" => |a, b| a.is_v6 == b.is_v6,
        "inet_merge(inet, inet) -> cidr" => |a, b| {
            alike(a, b, "merge")?;
            let shared = (a.number() ^ b.number()).leading_zeros() as u8 - (128 - a.max_bits());
            a.with_prefix(shared.min(a.prefix_bits).min(b.prefix_bits)).network()
        },
    }
    registry.define("inet + int8 -> inet", |_, args| offset(args[0].as_inet(), args[1].as_int().into()));
    registry.define("int8 + inet -> inet", |_, args| offset(args[1].as_inet(), args[0].as_int().into()));
    registry.define("inet - int8 -> inet", |_, args| offset(args[0].as_inet(), -i128::from(args[1].as_int())));
    registry.define_for(&["inet", "cidr"], "set_masklen($, int4) -> $", set_prefix);
    hardware(registry);
}

/// The first address with the longer of the prefixes, if both are of one family.
fn alike(a: Inet, b: Inet, verb: &str) -> Result<Inet> {
    if a.is_v6 != b.is_v6 {
        bail!(INVALID_PARAMETER_VALUE, "cannot {verb} inet values of different sizes");
    }
    Ok(a.with_prefix(a.prefix_bits.max(b.prefix_bits)))
}

fn out_of_range() -> crate::Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "result is out of range")
}

fn distance(a: Inet, b: Inet) -> Result<i64> {
    alike(a, b, "subtract")?;
    (a.number().wrapping_sub(b.number()) as i128).try_into().map_err(|_| out_of_range())
}

fn offset(address: Inet, by: i128) -> Result<Value> {
    let number = address.number().checked_add_signed(by).filter(|&number| address.is_v6 || number <= u32::MAX.into());
    Ok(address.with_number(number.ok_or_else(out_of_range)?).into())
}

fn set_prefix(call: &Call, args: &[Value]) -> Result<Value> {
    let address = args[0].as_inet();
    let changed = match args[1].as_int() {
        -1 => address.with_prefix(address.max_bits()),
        bits if (0..=address.max_bits().into()).contains(&bits) => address.with_prefix(bits as u8),
        bits => bail!(INVALID_PARAMETER_VALUE, "invalid mask length: {bits}"),
    };
    Ok(if call.result.oid == oid::CIDR { changed.network() } else { changed }.into())
}

/// Leaves out the octets or groups that lie wholly beyond the prefix.
fn abbreviate(network: Inet) -> String {
    let bits = usize::from(network.prefix_bits);
    let address = if network.is_v6 {
        let kept = bits.div_ceil(16).max(2);
        let groups: Vec<_> =
            network.octets().chunks(2).take(kept).map(|pair| u16::from_be_bytes([pair[0], pair[1]])).collect();
        match kept == 8 || groups.contains(&0) {
            true => network.host(),
            false => groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":"),
        }
    } else {
        network.octets()[..bits.div_ceil(8).max(1)].iter().map(u8::to_string).collect::<Vec<_>>().join(".")
    };
    format!("{address}/{bits}")
}

fn hardware(registry: &mut Registry) {
    fn map(address: &Value, change: impl Fn(usize, u8) -> u8) -> Result<Value> {
        Ok(address.as_bytes().iter().enumerate().map(|(index, &byte)| change(index, byte)).collect::<Vec<_>>().into())
    }
    let both = ["macaddr", "macaddr8"];
    registry.define_for(&both, "~ $ -> $", |_, args| map(&args[0], |_, byte| !byte));
    registry.define_for(&both, "$ & $ -> $", |_, args| map(&args[0], |index, byte| byte & args[1].as_bytes()[index]));
    registry.define_for(&both, "$ | $ -> $", |_, args| map(&args[0], |index, byte| byte | args[1].as_bytes()[index]));
    registry
        .define_for(&both, "trunc($) -> $", |_, args| map(&args[0], |index, byte| if index < 3 { byte } else { 0 }));
    registry.define("macaddr8_set7bit(macaddr8) -> macaddr8", |_, args| {
        map(&args[0], |index, byte| if index == 0 { byte | 2 } else { byte })
    });
    registry.cast_with(
        "macaddr",
        "macaddr8",
        Implicit,
        Body::Scalar(|_, args| Ok(widen_mac(args[0].as_bytes()).into())),
    );
    let narrow = Body::Scalar(|_, args| match *args[0].as_bytes() {
        [a, b, c, 0xff, 0xfe, d, e, f] => Ok(vec![a, b, c, d, e, f].into()),
        _ => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "macaddr8 data out of range to convert to macaddr"),
    });
    registry.cast_with("macaddr8", "macaddr", Implicit, narrow);
}
