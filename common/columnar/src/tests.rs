//! Files give back what went in, or an error.

use std::sync::Arc;

use tarn_format::row::RowWriter;
use tarn_format::{CellKind, ColumnLayout, DatabaseId, Direction, Lsn, TableLayout};
use tarn_platform::{Bucket, BucketError};
use tarn_types::oid::*;
use tarn_types::{PlainEnv, Type, encode_cell, input};

use crate::{ColumnBuilder, DataFile, FileWriter, ParquetFile, RowFetcher, write_cell};

fn cell(oid: u32, text: &str) -> Vec<u8> {
    let mut cell = Vec::new();
    encode_cell(&input(text, Type::of(oid), &PlainEnv::default()).unwrap(), &mut cell);
    cell
}

type Cells = Vec<Vec<u8>>;

/// Each kind, with cells that fit it and cells that do not.
fn samples() -> Vec<(CellKind, Cells, Cells)> {
    let decimal = |precision, scale| CellKind::Decimal { precision, scale };
    let (nines, long) = ("9".repeat(38), "é".repeat(100));
    let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
    let samples: [(CellKind, u32, &[&str], &[&str]); 20] = [
        (CellKind::Bool, BOOL, &["t", "f"], &[]),
        (CellKind::Int32, INT8, &["0", "-128", "128", "-2147483648", "2147483647"], &["2147483648"]),
        (CellKind::Int64, INT8, &["-1", "-9223372036854775808", "9223372036854775807"], &[]),
        (CellKind::Float32, FLOAT4, &["0", "-0", "NaN", "1.5"], &[]),
        (CellKind::Float64, FLOAT8, &["0", "-0", "NaN", "-Infinity"], &[]),
        (decimal(1, 0), NUMERIC, &["-9", "0"], &["10"]),
        (decimal(5, 2), NUMERIC, &["999.99", "-0.01", "0.00"], &["NaN", "Infinity", "1000.00", "1.5"]),
        (decimal(18, 0), NUMERIC, &["-999999999999999999", "1"], &["-Infinity"]),
        (decimal(22, 1), NUMERIC, &["-922337203685477580.9", "922337203685477580.8", "0.1"], &["1e100"]),
        (decimal(38, 0), NUMERIC, &[&nines, &format!("-{nines}"), "7"], &["1e38"]),
        (CellKind::Date, DATE, &["1970-01-01", "4714-11-24 BC", "5874897-12-31", "infinity", "-infinity"], &[]),
        (CellKind::Time, TIME, &["00:00", "24:00"], &[]),
        (CellKind::Timestamp, TIMESTAMP, &["2024-02-29 01:02:03.456789", "-infinity"], &["294276-12-31"]),
        (CellKind::Timestamptz, TIMESTAMPTZ, &["1969-12-31 23:59:59+00", "infinity"], &[]),
        (CellKind::Uuid, UUID, &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"], &[]),
        (CellKind::Text, TEXT, &["", "short", &long], &[]),
        (CellKind::Bytes, BYTEA, &["", "\\x00ff"], &[]),
        (CellKind::Printed(JSONB), JSONB, &[r#"{"a": [1.50, null]}"#, "null", &deep], &[]),
        (CellKind::Printed(INTERVAL), INTERVAL, &["1 month -2 days 03:00"], &[]),
        (CellKind::Label(vec![(40_000, "b".into()), (20_000, "a".into())]), INT8, &["20000", "40000"], &["30000"]),
    ];
    let cells = |oid, texts: &[&str]| texts.iter().map(|text| cell(oid, text)).collect();
    samples.into_iter().map(|(kind, oid, fit, unfit)| (kind, cells(oid, fit), cells(oid, unfit))).collect()
}

fn layout(kinds: impl Iterator<Item = CellKind>) -> Arc<TableLayout> {
    let column =
        |(id, kind)| ColumnLayout { id, name: format!("c.{id}"), kind, missing: None, wants_bloom_filter: true };
    let columns = (1..).zip(kinds).map(column).collect();
    let (schema, name) = ("public".into(), "things".into());
    Arc::new(TableLayout { table: 1, schema, name, columns, is_columnar: true, clustering: None })
}

fn row<'a>(cells: impl IntoIterator<Item = (u16, Option<&'a [u8]>)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut row = RowWriter::new(&mut bytes);
    cells.into_iter().for_each(|(column, cell)| row.push(column, cell));
    bytes
}

async fn store(bucket: &Bucket, layout: Arc<TableLayout>, rows: &[Vec<u8>]) -> Arc<DataFile> {
    let mut writer = FileWriter::new(layout);
    for (id, row) in (0..).zip(rows) {
        writer.push(id, row).await.unwrap();
    }
    let (file, bytes) = writer.finish(DatabaseId(1), Lsn(1), None).await.unwrap();
    bucket.put(&file.path(), bytes).await.unwrap();
    Arc::new(file)
}

async fn read_all(bucket: &Bucket, file: &Arc<DataFile>) -> Result<Vec<Vec<u8>>, BucketError> {
    let rows = RowFetcher::new(bucket.clone(), 64 << 20).rows_of(vec![file.clone()]);
    let rows = rows.scan(0..=u64::MAX, Direction::Forward).next_batch(usize::MAX).await?;
    Ok(rows.into_iter().map(|(_, row)| row.to_vec()).collect())
}

#[test]
fn a_cell_fits_only_if_it_comes_back() {
    for (kind, fit, unfit) in samples() {
        let mut builder = ColumnBuilder::new(&kind);
        fit.iter().for_each(|cell| assert_eq!(builder.push(Some(cell)), Ok(true), "{kind:?} {cell:?}"));
        unfit.iter().for_each(|cell| assert_eq!(builder.push(Some(cell)), Ok(false), "{kind:?} {cell:?}"));
        let array = builder.finish();
        assert_eq!((array.len(), array.null_count()), (fit.len() + unfit.len(), unfit.len()));
        for (position, cell) in fit.iter().enumerate() {
            let mut back = Vec::new();
            write_cell(&kind, &*array, position, &mut back).unwrap();
            assert_eq!(&back, cell, "{kind:?}");
        }
    }
}

#[tokio::test]
async fn a_file_keeps_every_cell_and_its_filters_pass_them() {
    let (bucket, samples) = (Bucket::in_memory(), samples());
    let not_of_any_kind = vec![0xff; 17];
    let columns: Vec<Vec<_>> =
        samples.iter().map(|(_, fit, unfit)| fit.iter().chain(unfit).chain([&not_of_any_kind]).collect()).collect();
    let rows: Vec<_> = (0..10)
        .map(|at| row((1..).zip(&columns).map(|(id, cells)| (id, cells.get(at).map(|cell| &cell[..])))))
        .collect();
    let listed = store(&bucket, layout(samples.iter().map(|(kind, ..)| kind.clone())), &rows).await;
    assert_eq!(read_all(&bucket, &listed).await.unwrap(), rows);

    let file = ParquetFile::open(&bucket, &listed).await.unwrap();
    for (id, (kind, fit, _)) in (1..).zip(&samples) {
        for cell in fit {
            let mut values = ColumnBuilder::new(kind);
            values.push(Some(cell)).unwrap();
            assert!(file.may_contain(0, id, &*values.finish()).await.unwrap(), "{kind:?} {cell:?}");
        }
    }
    let range = |id| listed.column(id).unwrap().range;
    assert_eq!((range(1), range(5), range(15)), (None, None, None));
    assert_eq!(range(7), Some((-1, 99_999)));
    assert_eq!(range(10), Some((1 - 10_i128.pow(38), 10_i128.pow(38) - 1)));
    assert_eq!(range(11), Some((i32::MIN.into(), i32::MAX.into())));
    let (least, greatest) = file.text_range(0, 16).unwrap();
    assert!(least.is_empty() && greatest >= "é".repeat(100).as_bytes());
}

#[tokio::test]
async fn groups_have_their_own_ranges_and_filters() {
    let bucket = Bucket::in_memory();
    let even = |number: i64| cell(INT8, &(2 * number).to_string());
    let rows: Vec<_> = (0..70_000).map(|number| row([(1, Some(&even(number)[..]))])).collect();
    let listed = store(&bucket, layout([CellKind::Int64].into_iter()), &rows).await;
    let file = ParquetFile::open(&bucket, &listed).await.unwrap();
    assert_eq!(file.groups(), [0..65_536, 65_536..70_000]);
    assert_eq!((file.range(1, 1), listed.columns[0].range), (Some((131_072, 139_998)), Some((0, 139_998))));
    let wanted = arrow::array::Int64Array::from(vec![3, 131_074]);
    assert!(!file.may_contain(0, 1, &wanted).await.unwrap() && file.may_contain(1, 1, &wanted).await.unwrap());
    assert!(read_all(&bucket, &listed).await.unwrap() == rows);
}

#[tokio::test]
async fn slices_of_any_size_give_the_same_rows() {
    let (bucket, nan) = (Bucket::in_memory(), cell(NUMERIC, "NaN"));
    let make_row = |id: usize| {
        let text = format!("a text too long for a view, {}", id / 3);
        row([(1, (!id.is_multiple_of(7)).then_some(text.as_bytes())), (2, id.is_multiple_of(5).then_some(&nan[..]))])
    };
    let rows: Vec<_> = (0..70_000).map(make_row).collect();
    let kinds = [CellKind::Text, CellKind::Decimal { precision: 5, scale: 0 }];
    let listed = store(&bucket, layout(kinds.into_iter()), &rows).await;
    for cache_bytes in [0, 1 << 20, 64 << 20] {
        let read = RowFetcher::new(bucket.clone(), cache_bytes).rows_of(vec![listed.clone()]);
        for id in [0, 4095, 4096, 33_335, 65_535, 65_536, 69_999, 70_000] {
            assert_eq!(read.get(id as u64).await.unwrap().as_deref(), rows.get(id).map(Vec::as_slice));
        }
        let (mut scan, mut expected) = (read.scan(60_000..=67_000, Direction::Backward), (60_000..=67_000).rev());
        while let batch = scan.next_batch(100).await.unwrap()
            && !batch.is_empty()
        {
            assert!(batch.iter().all(|(id, row)| expected.next() == Some(*id) && *row == rows[*id as usize]));
        }
        assert_eq!(expected.next(), None);
    }
}

#[tokio::test]
async fn absent_cells_take_the_missing_value_and_dropped_ones_go() {
    let bucket = Bucket::in_memory();
    let mut layout = Arc::unwrap_or_clone(layout([CellKind::Text, CellKind::Text].into_iter()));
    layout.columns[0].missing = Some(b"missing".to_vec());
    let [one, two, missing] = [&b"one"[..], b"two", b"missing"].map(Some);
    let rows = [row([(2, two), (9, one), (1, one)]), row([(2, two)]), row([(1, None)])];
    let expected = [row([(1, one), (2, two)]), row([(1, missing), (2, two)]), row([(1, None), (2, None)])];
    assert_eq!(read_all(&bucket, &store(&bucket, layout.into(), &rows).await).await.unwrap(), expected);
}

#[tokio::test]
async fn no_damaged_byte_changes_an_answer() {
    let bucket = Bucket::in_memory();
    let (number, nan) = (cell(INT8, "7"), cell(NUMERIC, "NaN"));
    let rows = [row([(1, Some(&number[..])), (2, Some(&nan[..]))])];
    let kinds = [CellKind::Int64, CellKind::Decimal { precision: 5, scale: 0 }];
    let listed = store(&bucket, layout(kinds.into_iter()), &rows).await;
    let sound = bucket.get(&listed.path()).await.unwrap();
    for at in 0..sound.len() {
        let mut bytes = sound.to_vec();
        bytes[at] ^= 0xff;
        bucket.put(&listed.path(), bytes.into()).await.unwrap();
        assert!(read_all(&bucket, &listed).await.map_or(true, |read| read == rows), "byte {at}");
        if let Ok(file) = ParquetFile::open(&bucket, &listed).await {
            let passes = file.may_contain(0, 1, &arrow::array::Int64Array::from(vec![7])).await;
            assert!(passes.unwrap_or(true), "byte {at}");
        }
    }
    bucket.put(&listed.path(), sound.slice(..sound.len() - 1)).await.unwrap();
    assert!(read_all(&bucket, &listed).await.is_err());
}
