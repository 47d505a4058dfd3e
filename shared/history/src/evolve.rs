//! What a change to a table's columns or partitions means for its history.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use datapump_model::config::TableConfig;
use datapump_model::names::DistinctNames;
use datapump_model::{Column, ColumnId, Error, History, IdSet, Result, Shape};
use datapump_sql::Conversion;

use crate::migration::{Migration, Step, Way};
use crate::retyping::{is_retyped, keeps_meaning, needs_migrate};

#[derive(Debug)]
pub(crate) struct Evolution {
    /// Today's columns, then the retired ones.
    pub shape: Shape,
    pub migration: Migration,
    /// Files that hold one of these columns must be written again.
    pub altered: IdSet,
    /// Every row must find its directory anew.
    pub relayout: bool,
    /// Nothing changes but the NULLs of rows that PostgreSQL no longer has.
    pub only_past: bool,
    /// Columns whose old values are taken to mean what tonight's do, on less than proof.
    pub doubtful: IdSet,
    /// Columns that are taken for old ones by their number alone.
    pub renamed: IdSet,
}

/// Whether every row of this history would have to find its directory anew.
pub fn needs_relayout(
    history: &History,
    current: &Shape,
    key: &[ColumnId],
    settings: &TableConfig,
    time_zone: Tz,
) -> Result<bool> {
    Ok(evolve(&history.shape, current, key, settings, time_zone)?.relayout)
}

pub(crate) fn evolve(
    old: &Shape,
    current: &Shape,
    key: &[ColumnId],
    settings: &TableConfig,
    time_zone: Tz,
) -> Result<Evolution> {
    let mut shape = with_retired(old, current);
    let mut steps = BTreeMap::new();
    for column in shape.columns.iter_mut().filter(|column| !column.retired) {
        let lineage = Lineage::of(column, old, current);
        let given = settings.migrate.get(&column.source_name);
        column.migrated_by = lineage.spent(given).cloned();
        let step = lineage.step(column, given, &old.columns, time_zone, &settings.place("migrate"))?;
        steps.extend(step.map(|step| (column.id, step)));
    }

    let [mut altered, mut doubtful, mut renamed] = [(); 3].map(|()| IdSet::default());
    for (before, column) in shape.columns.iter().filter_map(|column| Some((old.column(column.id)?, column))) {
        if (&before.name, &before.data_type) != (&column.name, &column.data_type) {
            altered.insert(column.id);
        }
        // A key that only widens is the commonest change, and a new unit is unheard of in one.
        if is_retyped(before, column) && !key.contains(&column.id) {
            doubtful.insert(column.id);
        }
        if before.source_name != column.source_name && !key.contains(&column.id) {
            renamed.insert(column.id);
        }
    }

    // Live rows get a new column's values from PostgreSQL. So a fill waits until they have them, and for a night
    // that rewrites none of them. Only the key cannot wait.
    let can_wait = |id: &ColumnId, step: &Step| step.way == Way::Fill && !key.contains(id);
    let only_past =
        altered.is_empty() && old.layout == shape.layout && steps.iter().all(|(id, step)| can_wait(id, step));
    for (id, fill) in steps.iter().filter(|(id, step)| can_wait(id, step)) {
        let is_retyped =
            old.column(*id).zip(shape.column(*id)).is_some_and(|(old, new)| is_retyped(old, new));
        let changes = |input: &ColumnId| {
            altered.contains(*input) || steps.get(input).is_some_and(|step| !can_wait(input, step))
        };
        if is_retyped || fill.inputs.iter().any(changes) {
            return Err(untimely_fill(&fill.expr, is_retyped).within(settings.place("migrate")));
        }
    }
    steps.retain(|id, step| !can_wait(id, step) || (only_past && old.column(*id).is_some()));
    for column in &mut shape.columns {
        let Some(step) = steps.get(&column.id) else { continue };
        column.migrated_by = Some(step.expr.clone());
        old.columns.iter().for_each(|any| altered.insert(any.id));
        if !only_past {
            doubtful.insert(column.id);
        }
    }

    let mut inputs = shape.layout.columns.iter().flat_map(|partition| &partition.inputs);
    let retyped = |id| old.column(id).zip(shape.column(id)).is_some_and(|(a, b)| a.data_type != b.data_type);
    let relayout = old.layout != shape.layout || inputs.any(|id| steps.contains_key(id) || retyped(*id));
    let migration = Migration { from: old.columns.clone(), steps, time_zone };
    Ok(Evolution { shape, migration, altered, relayout, only_past, doubtful, renamed })
}

fn untimely_fill(expr: &str, is_retyped: bool) -> Error {
    Error::failed(match is_retyped {
        true => format!(
            "{expr} does not read its column, so it would only fill NULLs. To replace every old value, write \
             coalesce({expr}, the column). To fill NULLs, add it after this run"
        ),
        false => format!(
            "{expr} fills its column in a later run, but reads one that this run changes. Remove it for \
             this run, and then write it for the columns as they have become"
        ),
    })
}

/// Today's columns, then those that only history has, renamed if today's have taken their names.
fn with_retired(old: &Shape, current: &Shape) -> Shape {
    let mut shape = current.clone();
    let mut names = DistinctNames::default();
    let in_use = shape.columns.iter().map(|c| &c.name).chain(shape.layout.columns.iter().map(|p| &p.name));
    in_use.for_each(|name| _ = names.reserve(name));
    let leaving = old.columns.iter().filter(|column| current.column(column.id).is_none());
    let leaving: Vec<_> = leaving.map(|column| (names.reserve(&column.name), column)).collect();
    shape.columns.extend(leaving.into_iter().map(|(keeps_name, column)| Column {
        retired: true,
        name: if keeps_name { column.name.clone() } else { names.take(&format!("{}_retired", column.name)) },
        ..column.clone()
    }));
    shape
}

/// What one of today's columns was in history.
struct Lineage<'a> {
    before: Option<&'a Column>,
    /// The dropped column whose name it takes tonight. That is how large tables change a type.
    namesake: Option<&'a Column>,
}

impl<'a> Lineage<'a> {
    fn of(column: &Column, old: &'a Shape, current: &Shape) -> Self {
        let is_namesake = |old: &&Column| {
            old.source_name == column.source_name && !old.retired && current.column(old.id).is_none()
        };
        Self { before: old.column(column.id), namesake: old.columns.iter().find(is_namesake) }
    }

    fn earlier(&self) -> impl Iterator<Item = &'a Column> {
        self.before.into_iter().chain(self.namesake)
    }

    /// The expression that may not serve again. One stays spent, whichever column now has the name.
    fn spent(&self, given: Option<&String>) -> Option<&'a String> {
        let mut used = self.earlier().filter_map(|old| old.migrated_by.as_ref());
        used.find(|used| Some(*used) == given).or_else(|| self.before?.migrated_by.as_ref())
    }

    /// What the `given` expression does tonight, if anything.
    fn step(
        &self,
        column: &Column,
        given: Option<&String>,
        from: &[Column],
        time_zone: Tz,
        place: &str,
    ) -> Result<Option<Step>> {
        let misread = self.before.filter(|before| !keeps_meaning(before, column));
        let Some(expr) = given.filter(|expr| self.spent(given) != Some(*expr)) else {
            return misread
                .map_or(Ok(None), |before| Err(needs_migrate(before, column, given.is_some(), time_zone)));
        };
        let inputs = datapump_sql::inputs_of(expr, from).map_err(|error| error.within(place))?;
        let reads = |old: Option<&Column>| old.is_some_and(|old| inputs.contains(&old.id));
        let way = match self.before {
            _ if misread.is_some() => Way::Convert,
            _ if reads(self.namesake) => Way::TakeOver,
            // A widening may come with a change of unit. Until then the expression waits.
            Some(before) if reads(self.before) && is_retyped(before, column) => Way::Convert,
            _ if reads(self.before) => return Ok(None),
            _ => Way::Fill,
        };
        Conversion::new(expr, from, &column.data_type, time_zone).map_err(|error| error.within(place))?;
        Ok(Some(Step { expr: expr.clone(), way, inputs }))
    }
}

#[cfg(test)]
mod tests {
    use datapump_model::TableId;

    use super::*;

    fn column(id: u32, name: &str, source_type: &str, lake_type: &str) -> Column {
        Column { source_type: source_type.to_owned(), ..Column::new(id, name, lake_type.parse().unwrap()) }
    }

    fn change(old: Vec<Column>, new: Vec<Column>, migrate: &[(&str, &str)]) -> Result<Evolution> {
        let mut settings = TableConfig::plain(&TableId::new("c", "d", "public", "t"));
        settings.migrate =
            migrate.iter().map(|(name, expr)| ((*name).to_owned(), (*expr).to_owned())).collect();
        let shape = |columns| Shape { columns, ..Shape::default() };
        evolve(&shape(old), &shape(new), &[], &settings, Tz::UTC)
    }

    #[test]
    fn only_widenings_need_no_migrate() {
        for (from, to, passes) in [
            (("integer", "int"), ("bigint", "bigint"), true),
            (("integer", "int"), ("numeric", "decimal(12,2)"), true),
            (("numeric", "decimal(8,2)"), ("numeric", "string"), true),
            (("character varying", "string"), ("text", "string"), true),
            (("text", "string"), ("public.citext", "string"), true),
            (("integer[]", "array<int>"), ("bigint[]", "array<bigint>"), true),
            (("bigint", "bigint"), ("integer", "int"), false),
            (("numeric", "decimal(8,2)"), ("numeric", "decimal(9,1)"), false),
            (("integer", "int"), ("text", "string"), false),
            (("uuid", "string"), ("text", "string"), false),
            (
                ("timestamp without time zone", "timestamp"),
                ("timestamp with time zone", "timestamptz"),
                false,
            ),
        ] {
            let result = change(vec![column(1, "v", from.0, from.1)], vec![column(1, "v", to.0, to.1)], &[]);
            assert_eq!(result.is_ok(), passes, "{from:?} to {to:?}");
        }
    }

    #[test]
    fn a_migrate_expression_serves_one_change() {
        let migrate = [("v", "CAST(v AS VARCHAR)")];
        let first =
            change(vec![column(1, "v", "integer", "int")], vec![column(1, "v", "text", "string")], &migrate);
        let migrated = first.unwrap().shape.columns;
        let same = change(migrated.clone(), vec![column(1, "v", "text", "string")], &migrate).unwrap();
        assert!(same.altered.is_empty());
        let again = change(migrated, vec![column(1, "v", "uuid", "string")], &migrate).unwrap_err();
        assert!(again.message.contains("earlier change"), "{again}");
    }

    #[test]
    fn a_reused_name_retires_the_old_column_under_a_suffix() {
        let evolution =
            change(vec![column(1, "v", "text", "string")], vec![column(2, "V", "integer", "int")], &[]);
        let Evolution { shape, altered, .. } = evolution.unwrap();
        let names: Vec<_> =
            shape.columns.iter().map(|column| (column.name.as_str(), column.retired)).collect();
        assert_eq!(names, [("V", false), ("v_retired", true)]);
        assert!(altered.contains(1u32));
    }
}
