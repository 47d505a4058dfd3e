use datapump_model::ColumnType;
use datapump_testkit::fastrand;

use super::*;

fn field(value: &[u8]) -> Vec<u8> {
    [&(value.len() as i32).to_be_bytes(), value].concat()
}

fn message(body: &[u8]) -> Vec<u8> {
    [b"d", &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

/// A decoder, and a whole `COPY` of three rows for it.
fn sample(batch_bytes: usize) -> (Decoder, Vec<u8>) {
    let array =
        [[1i32, 1, 23, 2, 1].map(i32::to_be_bytes).concat(), field(&[0, 0, 0, 7]), vec![0xff; 4]].concat();
    let numeric = [0, 2, 0, 0, 0, 0, 0, 2, 0, 12, 0x13, 0x88];
    let values: [(Scalar, &str, &[u8]); 11] = [
        (Scalar::Bool, "boolean", &[1]),
        (Scalar::Int2, "bigint", &[1, 2]),
        (Scalar::Numeric(None), "decimal(9,2)", &numeric),
        (Scalar::Numeric(None), "decimal(38,20)", &numeric),
        (Scalar::Money(2), "decimal(19,2)", &[1; 8]),
        (Scalar::Padded, "string", "né          ".as_bytes()),
        (Scalar::Jsonb, "string", b"\x01{}"),
        (Scalar::Uuid, "string", &[0xab; 16]),
        (Scalar::Date, "date", &[0x7f, 0xff, 0xff, 0xff]),
        (Scalar::Timestamp, "timestamp", &[1; 8]),
        (Scalar::Int4, "array<int>", &array),
    ];
    let column = |(id, value): (u32, &(Scalar, &str, &[u8]))| {
        Column::new(id, &format!("c{id}"), value.1.parse::<ColumnType>().unwrap())
    };
    let columns: Vec<_> = (0..).zip(&values).map(column).collect();
    let row = [vec![0, 11], values.iter().flat_map(|value| field(value.2)).collect()].concat();
    let copy = [message(&[COPY_HEADER, &row].concat()), message(&row), message(&row), message(COPY_TRAILER)];
    (Decoder::new(&columns, &values.map(|value| value.0), batch_bytes), copy.concat())
}

fn decode(mut decoder: Decoder, bytes: Vec<u8>) -> Result<Vec<Rows>> {
    let (mut bytes, mut batches) = (Bytes::from(bytes), Vec::new());
    while !bytes.is_empty() {
        decoder.feed(&mut bytes)?;
        batches.extend(decoder.finish(SliceId(0))?);
    }
    Ok(batches)
}

#[test]
fn batches_end_by_bytes_and_equal_rows_hash_alike() {
    let (decoder, copy) = sample(1);
    let batches = decode(decoder, copy).unwrap();
    assert_eq!(batches.len(), 3);
    for rows in &batches {
        assert_eq!((&rows.batch, &rows.hashes), (&batches[0].batch, &batches[0].hashes));
        assert_eq!(rows.infinite, [("c8".to_owned(), 1)].into());
    }
}

#[test]
fn damaged_bytes_never_panic_or_take_much_memory() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut accepted = 0;
    for _ in 0..10_000 {
        let (decoder, mut copy) = sample(1 << 20);
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..copy.len());
            copy[at] = [0, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..5)];
        }
        if random.u8(..8) == 0 {
            copy.truncate(random.usize(..copy.len()));
        }
        decoder.refuse_cut(&copy);
        for rows in decode(decoder, copy).unwrap_or_default() {
            rows.batch.columns().iter().for_each(|array| array.to_data().validate_full().unwrap());
            assert!(rows.batch.get_array_memory_size() < 16 << 10);
            accepted += 1;
        }
    }
    assert!((500..9500).contains(&accepted), "{accepted}");
}
