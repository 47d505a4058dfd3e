use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use datapump_model::{SortKey, arrow_schema};
use datapump_write::SortedWriter;
use fastrand::Rng;

use crate::support::*;

fn batch(rows: &[(i64, Option<String>)]) -> RecordBatch {
    let ids = Int64Array::from_iter_values(rows.iter().map(|row| row.0));
    let notes = StringArray::from_iter(rows.iter().map(|row| row.1.as_deref()));
    RecordBatch::try_new(arrow_schema(&notes_spec().columns), vec![Arc::new(ids), Arc::new(notes)]).unwrap()
}

#[tokio::test]
async fn rows_come_out_in_order_in_memory_and_over_several_passes() {
    let mut rng = Rng::with_seed(5);
    let mut row = |_| (rng.i64(..), (rng.u8(..9) > 0).then(|| format!("the same long start {}", rng.u8(..))));
    let rows: Vec<_> = (0..6000).map(&mut row).collect();
    let mut sorted = rows.clone();
    sorted.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
    let key = |column, descending| SortKey { column, descending, nulls_first: false };
    for budget in [16 * KB, 512 * KB, 96 * MB] {
        let (staging, spec) = (staging(budget), notes_spec());
        let mut writer =
            SortedWriter::new(&staging, &spec, &[key(99, false), key(2, true), key(1, false)]).unwrap();
        for rows in rows.chunks(777) {
            writer.write(&batch(rows)).await.unwrap();
        }
        assert_eq!(objects(&staging.scratch).await > 0, budget < MB);
        let file = only(writer.finish().await.unwrap());
        assert!(read(&staging, &file, &spec.columns).await == batch(&sorted), "budget {budget}");
        assert_eq!(objects(&staging.scratch).await, 0);
    }
}
