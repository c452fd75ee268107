//! Targets for `tools/fuzz`. Each gives any bytes to a decoder, which may refuse them and must not panic.

use tarn_format::change::{Change, Link};
use tarn_format::row::{RowReader, RowWriter};
use tarn_format::{Record, RecordBuilder};
use tarn_types::{PlainEnv, Type, Value, builtin_types, oid};

pub type Target = fn(&[u8]);

pub fn target(name: &str) -> Option<Target> {
    let targets: [(_, Target); 4] = [("records", record), ("rows", row), ("binary", binary), ("text", text)];
    targets.into_iter().find(|(known, _)| *known == name).map(|(_, target)| target)
}

fn record(input: &[u8]) {
    if let Ok(change) = Change::decode(input) {
        assert_eq!(Change::decode(&change.encode()), Ok(change));
    }
    if let Ok(link) = Link::decode(input) {
        assert_eq!(link.encode(), input);
    }
    if let Ok(record) = Record::decode(input.to_vec().into()) {
        let mut copy = RecordBuilder::default();
        record.items().for_each(|item| _ = copy.push(item));
        assert!(copy.finish(0).items().eq(record.items()));
    }
}

/// A column's id chooses its type.
fn row(input: &[u8]) {
    let Ok(cells) = RowReader::new(input).and_then(Iterator::collect::<Result<Vec<_>, _>>) else { return };
    let mut copy = Vec::new();
    let mut writer = RowWriter::new(&mut copy);
    for &(column, cell) in &cells {
        writer.push(column, cell);
        cell.map(|cell| tarn_types::decode_cell(cell, chosen(column).oid, &PlainEnv::default()));
    }
    assert!(RowReader::new(&copy).unwrap().flatten().eq(cells));
}

fn binary(input: &[u8]) {
    let [choice, bytes @ ..] = input else { return };
    let ty = chosen((*choice).into());
    tarn_types::receive(bytes, ty, &PlainEnv::default()).iter().for_each(|value| keep(value, ty));
}

fn text(input: &[u8]) {
    let [choice, bytes @ ..] = input else { return };
    let (ty, Ok(text)) = (chosen((*choice).into()), tarn_types::utf8(bytes)) else { return };
    tarn_types::input(text, ty, &PlainEnv::default()).iter().for_each(|value| keep(value, ty));
}

fn chosen(choice: u16) -> Type {
    Type::of(builtin_types()[usize::from(choice) % builtin_types().len()].oid)
}

/// Whatever a client can put in must come out again, also after it was stored.
fn keep(value: &Value, ty: Type) {
    let (env, mut cell) = (PlainEnv::default(), Vec::new());
    let printed = tarn_types::output_string(value, ty.oid, &env);
    tarn_types::send(value, ty.oid, &env, &mut Vec::new()).ok();
    if !value.is_null() && ![oid::RECORD, oid::RECORD_ARRAY].contains(&ty.oid) {
        tarn_types::encode_cell(value, &mut cell);
        let back = tarn_types::decode_cell(&cell, ty.oid, &env).unwrap_or_else(|error| panic!("{printed}: {error:?}"));
        assert_eq!(tarn_types::output_string(&back, ty.oid, &env), printed, "type {}", ty.oid);
    }
}
