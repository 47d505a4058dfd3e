//! Turns rows with history's old columns into rows with its new ones.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and, is_not_null, is_null};
use chrono_tz::Tz;
use datapump_model::names::quote;
use datapump_model::{Column, ColumnId, ColumnType, Result, arrow_schema};
use datapump_sql::{Conversion, convert_exactly};
use serde::{Deserialize, Serialize};

use crate::blank::blanks;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Migration {
    pub from: Vec<Column>,
    /// The user's `migrate` expressions that apply, by the column that they give.
    pub steps: BTreeMap<ColumnId, Step>,
    pub time_zone: Tz,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Step {
    pub expr: String,
    pub way: Way,
    /// The old columns that it reads.
    pub inputs: Vec<ColumnId>,
}

/// What becomes of the values that the column has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Way {
    /// The expression's take their place.
    Convert,
    /// They stay, but for the zeros and empty texts that stood in before it was filled.
    TakeOver,
    /// They stay.
    Fill,
}

/// Where a column's values come from.
struct Source {
    /// Its position among the old columns.
    own: Option<usize>,
    expression: Option<(Conversion, Way)>,
}

pub(crate) struct Migrator<'a> {
    to: &'a [Column],
    sources: Vec<Source>,
}

impl Migration {
    pub fn compile<'a>(&self, to: &'a [Column]) -> Result<Migrator<'a>> {
        let source = |column: &Column| -> Result<Source> {
            let compile = |Step { expr, way, .. }: &Step| -> Result<_> {
                Ok((Conversion::new(expr, &self.from, &column.data_type, self.time_zone)?, *way))
            };
            let own = self.from.iter().position(|old| old.id == column.id);
            Ok(Source { own, expression: self.steps.get(&column.id).map(compile).transpose()? })
        };
        Ok(Migrator { to, sources: to.iter().map(source).collect::<Result<_>>()? })
    }
}

impl Source {
    fn values(&self, batch: &RecordBatch, to: &ColumnType) -> Result<ArrayRef> {
        let own = || match self.own {
            Some(index) => convert_exactly(batch.column(index), to),
            None => Ok(new_null_array(&to.arrow(), batch.num_rows())),
        };
        let Some((expression, way)) = &self.expression else { return own() };
        let given = expression.evaluate(batch)?;
        if *way == Way::Convert {
            return Ok(given);
        }
        let own = own()?;
        let gives_way =
            if *way == Way::Fill { is_null(&own)? } else { and(&blanks(&own)?, &is_not_null(&given)?)? };
        Ok(zip(&gives_way, &given, &own)?)
    }
}

impl Migrator<'_> {
    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let convert = |(column, source): (&Column, &Source)| {
            source.values(batch, &column.data_type)
            .map_err(|error| {
                error
                    .within(format!("converting history's values of column {}", quote(&column.source_name)))
                    .advise("Give migrate an expression for it that fits every old value. What it does not keep is gone for good")
            })
        };
        let arrays = self.to.iter().zip(&self.sources).map(convert).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(arrow_schema(self.to), arrays)?)
    }
}
