//! Seeded columns of every type, in the shapes that steer the encoders down each of their paths.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal64Array, Decimal128Array, Float32Array, Float64Array,
    Int16Array, Int32Array, Int64Array, ListArray, RecordBatch, StringArray, UInt32Array, make_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use datapump_model::{Column, ColumnType, arrow_schema};
use fastrand::Rng;

const SCALARS: &str = "boolean smallint int bigint float double decimal(1,0) decimal(9,2) decimal(18,4) \
                       decimal(19,0) decimal(38,10) string binary date timestamp timestamptz";

pub fn every_type() -> Vec<Column> {
    let names = SCALARS.split_whitespace().flat_map(|name| [name.to_owned(), format!("array<{name}>")]);
    names.zip(1..).map(|(name, id)| Column::new(id, &format!("c{id}"), name.parse().unwrap())).collect()
}

pub fn batch(rng: &mut Rng, columns: &[Column], rows: usize) -> RecordBatch {
    let arrays = columns.iter().map(|column| array(rng, &column.data_type, rows)).collect();
    RecordBatch::try_new(arrow_schema(columns), arrays).unwrap()
}

/// NULLs are laid over real values, which must then stay out of the file.
fn array(rng: &mut Rng, data_type: &ColumnType, rows: usize) -> ArrayRef {
    let few = rng.u32(1..40).min(rows as u32).max(1);
    let shape = rng.u8(..5);
    let picks = (0..rows as u32).map(|row| match shape {
        0 => rng.u32(..few),
        1 => row / 150,
        2 if row < rows as u32 / 2 => rng.u32(..few),
        _ => row,
    });
    let picks = UInt32Array::from_iter_values(picks);
    let values = take(&values(rng, data_type, rows), &picks, None).unwrap();
    let pattern = rng.u8(..8);
    let valid = (0..rows).map(|row| match pattern {
        0 => false,
        1 => rng.bool(),
        2 => rng.u8(..100) > 0,
        3 => row / 700 % 2 == 1,
        _ => true,
    });
    make_array(values.to_data().into_builder().nulls(Some(NullBuffer::from_iter(valid))).build().unwrap())
}

fn values(rng: &mut Rng, data_type: &ColumnType, rows: usize) -> ArrayRef {
    let mut signed = |bits: u32| integers(rng, -1 << (bits - 1), (1 << (bits - 1)) - 1, rows).into_iter();
    let array: ArrayRef = match data_type {
        ColumnType::Boolean => Arc::new(BooleanArray::from_iter(signed(8).map(|n| Some(n % 2 == 0)))),
        ColumnType::SmallInt => Arc::new(Int16Array::from_iter_values(signed(16).map(|n| n as i16))),
        ColumnType::Int | ColumnType::Date => {
            Arc::new(Int32Array::from_iter_values(signed(32).map(|n| n as i32)))
        }
        ColumnType::BigInt | ColumnType::Timestamp | ColumnType::TimestampTz => {
            Arc::new(Int64Array::from_iter_values(signed(64).map(|n| n as i64)))
        }
        ColumnType::Float => {
            Arc::new(Float32Array::from_iter_values(floats(rng, rows).into_iter().map(|n| n as f32)))
        }
        ColumnType::Double => Arc::new(Float64Array::from(floats(rng, rows))),
        ColumnType::Decimal { precision, .. } => {
            let max = 10i128.pow(u32::from(*precision)) - 1;
            let values = integers(rng, -max, max, rows).into_iter();
            match precision {
                ..=18 => Arc::new(Decimal64Array::from_iter_values(values.map(|n| n as i64))),
                _ => Arc::new(Decimal128Array::from_iter_values(values)),
            }
        }
        ColumnType::String => {
            let texts = texts(rng, &['\0', 'a', 'b', 'é', '漢', '\u{d7ff}', char::MAX], rows);
            Arc::new(StringArray::from_iter_values(texts.into_iter().map(String::from_iter)))
        }
        ColumnType::Binary => Arc::new(BinaryArray::from_iter_values(texts(rng, &[0, 1, 128, 255], rows))),
        ColumnType::Array(element) => {
            let offsets = OffsetBuffer::from_lengths((0..rows).map(|_| rng.usize(..3)));
            let elements = array(rng, element, offsets[rows] as usize);
            Arc::new(ListArray::new(element.element_field(), offsets, elements, None))
        }
    };
    make_array(array.to_data().into_builder().data_type(data_type.arrow()).build().unwrap())
}

fn integers(rng: &mut Rng, min: i128, max: i128, rows: usize) -> Vec<i128> {
    let (shape, spread) = (rng.u8(..4), max >> rng.u32(..=max.ilog2()));
    let value = |row: usize| match shape {
        0 => (min + row as i128 * 3).min(max),
        1 => *rng.choice(&[min, max, 0, -1, 1, min + 1]).unwrap(),
        _ => rng.i128(-spread..=spread),
    };
    (0..rows).map(value).collect()
}

fn floats(rng: &mut Rng, rows: usize) -> Vec<f64> {
    let odd: &[f64] = match rng.u8(..5) {
        0 => &[f64::NAN, f64::INFINITY],
        1 => &[-f64::NAN],
        2 => &[f64::NEG_INFINITY, f64::INFINITY, f64::MIN_POSITIVE],
        _ => &[0.0, -0.0],
    };
    let sign = if rng.bool() { 1.0 } else { -1.0 };
    (0..rows)
        .map(|_| if rng.u8(..20) == 0 { odd[rng.usize(..odd.len())] } else { sign * rng.f64() })
        .collect()
}

/// Long shared beginnings defeat the shortcuts that look only at the first bytes.
fn texts<T: Copy>(rng: &mut Rng, alphabet: &[T], rows: usize) -> Vec<Vec<T>> {
    let shared = vec![alphabet[rng.usize(..alphabet.len())]; [0, 0, 7, 15, 99][rng.usize(..5)]];
    let mut text = |_| {
        let len = rng.usize(..9);
        shared.iter().copied().chain((0..len).map(|_| alphabet[rng.usize(..alphabet.len())])).collect()
    };
    (0..rows).map(&mut text).collect()
}
