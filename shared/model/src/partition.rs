//! Partition values and their directories, escaped as Hive's `FileUtils.escapePathName` does.

use std::fmt::Write;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{ColumnId, ColumnType, Error, Result};

pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// More than this in one table means a wrong expression.
pub const MAX_PARTITIONS: usize = 100_000;

/// What file systems allow in one directory name.
const MAX_SEGMENT_BYTES: usize = 255;

/// Leaves room for the lake's prefix, the table and the file in S3's 1,024-byte keys.
const MAX_DIRECTORY_BYTES: usize = 600;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub columns: Vec<PartitionColumn>,
    pub time_zone: Tz,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionColumn {
    pub name: String,
    pub expr: String,
    /// An integer type, string, boolean or date.
    #[serde(rename = "type")]
    pub data_type: ColumnType,
    /// Two digits in the path, as for months.
    pub padded: bool,
    /// The columns that the expression reads.
    pub inputs: Vec<ColumnId>,
    /// The column that moved from the files to the path.
    pub bare: Option<ColumnId>,
}

/// One value per partition column, as Glue holds them: unescaped and unpadded. `None` is NULL.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition(pub Vec<Option<String>>);

impl Partition {
    /// A short stand-in. Two partitions that share one only look changed more often.
    pub fn tag(&self) -> u32 {
        let fold = |seed, value: &Option<String>| {
            xxh3_64_with_seed(value.as_deref().unwrap_or(NULL_PARTITION).as_bytes(), seed)
        };
        self.0.iter().fold(0, fold) as u32
    }
}

impl Layout {
    pub fn is_partitioned(&self) -> bool {
        !self.columns.is_empty()
    }

    /// Whether this column lives in the path instead of the files.
    pub fn holds(&self, column: ColumnId) -> bool {
        self.columns.iter().any(|partition| partition.bare == Some(column))
    }

    /// `ano=2024/mes=03/`, or nothing for an unpartitioned table.
    pub fn directory(&self, partition: &Partition) -> String {
        self.columns
            .iter()
            .zip(&partition.0)
            .map(|(column, value)| column.segment(value.as_deref()) + "/")
            .collect()
    }

    /// The values of the columns that live in the path.
    pub fn path_values(&self, partition: &Partition) -> Vec<(ColumnId, Option<String>)> {
        let pairs = self.columns.iter().zip(&partition.0);
        pairs.filter_map(|(column, value)| Some((column.bare?, value.clone()))).collect()
    }

    /// Refuses values that no directory name can hold.
    pub fn check(&self, partition: &Partition) -> Result<()> {
        let mut total = 0;
        for (column, value) in self.columns.iter().zip(&partition.0) {
            let bytes = column.segment(value.as_deref()).len();
            total += bytes;
            if bytes > MAX_SEGMENT_BYTES || total > MAX_DIRECTORY_BYTES {
                let name = &column.name;
                return Err(Error::failed(format!(
                    "a value of partition {name} is too long for a directory name ({MAX_SEGMENT_BYTES} bytes \
                     each, {MAX_DIRECTORY_BYTES} in all). Partition by something shorter, such as left({}, 20)",
                    column.expr
                ))
                .with_sample(value.as_deref().unwrap_or_default()));
            }
        }
        Ok(())
    }
}

impl PartitionColumn {
    fn segment(&self, value: Option<&str>) -> String {
        let mut segment = format!("{}=", self.name);
        match value {
            None => segment.push_str(NULL_PARTITION),
            Some(digit) if self.padded && digit.len() == 1 => segment.extend(["0", digit]),
            Some(text) => {
                for c in text.chars() {
                    if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
                        let _ = write!(segment, "%{:02X}", u32::from(c));
                    } else {
                        segment.push(c);
                    }
                }
            }
        }
        segment
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(padded: bool) -> Layout {
        let (name, expr) = ("k".to_owned(), "k".to_owned());
        let column =
            PartitionColumn { name, expr, data_type: ColumnType::String, padded, inputs: vec![], bare: None };
        Layout { columns: vec![column], ..Layout::default() }
    }

    fn one(value: &str) -> Partition {
        Partition(vec![Some(value.to_owned())])
    }

    #[test]
    fn awkward_values_stay_one_directory() {
        for (value, directory) in [
            ("north/west", "k=north%2Fwest/"),
            ("q=1", "k=q%3D1/"),
            ("50%", "k=50%25/"),
            ("..", "k=../"),
            ("a b+ç}", "k=a b+ç}/"),
            ("line\nbreak", "k=line%0Abreak/"),
            ("NULL", "k=NULL/"),
        ] {
            assert_eq!(layout(false).directory(&one(value)), directory);
        }
        assert_eq!(layout(false).directory(&Partition(vec![None])), "k=__HIVE_DEFAULT_PARTITION__/");
    }

    #[test]
    fn months_have_two_digits() {
        assert_eq!(layout(true).directory(&one("3")), "k=03/");
        assert_eq!(layout(true).directory(&one("12")), "k=12/");
    }

    #[test]
    fn an_overlong_value_is_refused_without_keeping_it_in_the_message() {
        let error = layout(false).check(&one(&"é".repeat(300))).unwrap_err();
        assert!(error.message.contains("too long") && !error.message.contains('é'));
    }
}
