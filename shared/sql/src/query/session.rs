//! The DataFusion session of one query.

use std::sync::Arc;

use chrono::Utc;
use chrono_tz::Tz;
use datafusion::catalog::{MemorySchemaProvider, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, TableReference, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::{Analyzer, AnalyzerRule};
use datafusion::prelude::SessionConfig;
use object_store::ObjectStore;

use super::memory::Budget;
use crate::checked;
use crate::dialect::LakeTypes;
use crate::purpose::Purpose;
use crate::time::{self, Rewriter};

pub(super) const CATALOG: &str = "awsdatacatalog";

const MEMORY_PER_THREAD: usize = 128 << 20;

/// Left alone, one merge of spilled runs takes all the memory that the others need.
const MERGED_AT_ONCE: usize = 4;

pub(super) fn store_url() -> Result<ObjectStoreUrl> {
    ObjectStoreUrl::parse("lake://files")
}

pub(super) fn new(store: Arc<dyn ObjectStore>, memory: usize) -> Result<SessionState> {
    // Hash joins cannot spill, and DataFusion plans a merge join only for two partitions or more.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let partitions = (memory / MEMORY_PER_THREAD).min(cores).max(2);
    let config = SessionConfig::new()
        .with_default_catalog_and_schema(CATALOG, "default")
        .with_target_partitions(partitions)
        .with_batch_size((memory >> 16).clamp(256, 8_192))
        .with_sort_spill_reservation_bytes((memory / partitions / 64).min(10 << 20))
        .set_bool("datafusion.optimizer.prefer_hash_join", false)
        .set_bool("datafusion.sql_parser.parse_float_as_decimal", true)
        .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false)
        .set_str("datafusion.sql_parser.default_null_ordering", "nulls_last");
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(Budget::new(memory)))
        .with_max_spill_merge_fan_in(MERGED_AT_ONCE)
        .build_arc()?;
    runtime.register_object_store(store_url()?.as_ref(), store);
    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(Times(Rewriter::new(Tz::UTC, Purpose::Query(Utc::now())))));
    rules.push(Arc::new(Overflow));
    let mut state = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_type_planner(Arc::new(LakeTypes))
        .with_analyzer_rules(rules)
        .build();
    for function in time::functions() {
        state.register_udf(function)?;
    }
    Ok(state)
}

/// DataFusion counts a batch in rows, so long rows must be fewer.
pub(super) fn fit_batches(state: &mut SessionState, memory: usize, row_bytes: u64) -> Result<()> {
    let fitting = (memory as u64 / 128 / row_bytes.max(1)).clamp(1, state.config().batch_size() as u64);
    state.config_mut().options_mut().set("datafusion.execution.batch_size", &fitting.to_string())
}

pub(super) fn register(
    state: &SessionState,
    name: &TableReference,
    table: Arc<dyn TableProvider>,
) -> Result<()> {
    let catalog =
        state.catalog_list().catalog(CATALOG).ok_or_else(|| internal_datafusion_err!("no catalog"))?;
    let database = name.schema().unwrap_or_default();
    let schema = catalog.schema(database).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
    if !schema.table_exist(name.table()) {
        schema.register_table(name.table().to_owned(), table)?;
    }
    catalog.register_schema(database, schema).map(drop)
}

/// Gives a query's dates and times the meaning that they have in expressions.
#[derive(Debug)]
struct Times(Rewriter);

impl AnalyzerRule for Times {
    fn name(&self) -> &str {
        "times"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut rewriter = self.0.clone();
        rewrite_expressions(plan, |expr, schema| rewriter.rewrite(expr, schema))
    }
}

#[derive(Debug)]
struct Overflow;

impl AnalyzerRule for Overflow {
    fn name(&self) -> &str {
        "overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(rewrite_expressions(plan, checked::arithmetic)?.transform_up_with_subqueries(checked::sums)?.data)
    }
}

fn rewrite_expressions(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|plan| {
        let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
        // The types of VALUES are fixed already.
        if matches!(plan, LogicalPlan::Values(_)) {
            return plan.map_expressions(|expr| {
                let fixed = expr.get_type(&schema)?;
                rewrite(expr, &schema)?.map_data(|expr| expr.cast_to(&fixed, &schema))
            });
        }
        let mut keeping_name = |expr: Expr| {
            let name = names.save(&expr);
            Ok(rewrite(expr, &schema)?.update_data(|expr| name.restore(expr)))
        };
        plan.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(&mut keeping_name),
            _ => keeping_name(expr),
        })?
        .map_data(LogicalPlan::recompute_schema)
    })?;
    Ok(rewritten.data)
}
