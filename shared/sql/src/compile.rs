//! Turns the text of an expression into something that runs on batches.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use chrono_tz::Tz;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{self as df, DFSchema, DataFusionError, plan_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Ident, visit_expressions_mut};
use datapump_model::{Column, ColumnId, Error, Result};

use crate::dialect::{DIALECT, engine_type, parser_options};
use crate::purpose::Purpose;
use crate::scope::{resolve, sql_name, values_in};
use crate::time::Rewriter;
use crate::{checked, held_as_text, syntax};

const MAX_EXPANDED_NODES: usize = 50_000;

#[derive(Debug, Clone)]
pub(crate) struct Compiled {
    text: String,
    schema: SchemaRef,
    physical: Arc<dyn PhysicalExpr>,
    pub inputs: Vec<Column>,
    pub data_type: DataType,
    /// Whether another time zone could give another result.
    pub uses_zone: bool,
}

impl Compiled {
    pub fn new(text: &str, columns: &[Column], zone: Tz, purpose: Purpose) -> Result<Self> {
        let mut tree = syntax::expression(text)?;
        let inputs = bind(&mut tree, columns)?;
        let field = |column: &Column| Field::new(sql_name(column), engine_type(&column.data_type), true);
        let schema = Arc::new(Schema::new(inputs.iter().map(field).collect::<Vec<_>>()));
        let mut rewriter = Rewriter::new(zone, purpose);
        let is_condition = matches!(purpose, Purpose::Condition(_));
        if is_condition {
            syntax::apply_lengths(&mut tree);
        }
        let compared = if is_condition { &inputs[..] } else { &[] };
        let physical = plan(tree, &schema, compared, &mut rewriter).map_err(|error| wrong_sql(&error))?;
        let data_type = physical.data_type(&schema).map_err(|error| wrong_sql(&error))?;
        Ok(Self { text: text.to_owned(), schema, physical, inputs, data_type, uses_zone: rewriter.used_zone })
    }

    pub fn input_ids(&self) -> Vec<ColumnId> {
        self.inputs.iter().map(|column| column.id).collect()
    }

    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.evaluate_with(batch.num_rows(), |column| values_in(batch, column))
    }

    pub fn evaluate_with(
        &self,
        rows: usize,
        input: impl Fn(&Column) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let widened = self.inputs.iter().zip(self.schema.fields()).map(|(column, field)| {
            let values = input(column)?;
            Ok(if values.data_type() == field.data_type() {
                values
            } else {
                cast(&values, field.data_type())?
            })
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(
            self.schema.clone(),
            widened.collect::<Result<_>>()?,
            &options,
        )?;
        self.physical.evaluate(&batch).and_then(|value| value.into_array(rows)).map_err(|error| {
            Error::failed(format!(
                "{} cannot be worked out for some row. Guard it with CASE or TRY_CAST, or correct the row",
                self.text
            ))
            .with_sample(error.find_root().message())
        })
    }
}

/// The columns that an expression names, whether or not it suits their types.
pub fn inputs_of(text: &str, columns: &[Column]) -> Result<Vec<ColumnId>> {
    Ok(bind(&mut syntax::expression(text)?, columns)?.iter().map(|column| column.id).collect())
}

/// An error from before any row was read, so its text holds no value from one.
pub(crate) fn wrong_sql(error: &DataFusionError) -> Error {
    Error::usage(match error.find_root() {
        DataFusionError::SQL(syntax, _) => syntax.to_string(),
        DataFusionError::NotImplemented(what) => format!("this is not supported: {what}"),
        other => other.message().into_owned(),
    })
}

/// Spells each column's name exactly, and lists the columns in order of first mention.
fn bind(tree: &mut ast::Expr, columns: &[Column]) -> Result<Vec<Column>> {
    let mut inputs: Vec<Column> = Vec::new();
    let outcome = visit_expressions_mut(tree, |node| {
        if let ast::Expr::Identifier(ident) = node {
            let column = match resolve(ident, columns) {
                Ok(column) => column,
                Err(error) => return ControlFlow::Break(error),
            };
            *ident = Ident::with_quote('"', sql_name(column));
            if inputs.iter().all(|input| input.id != column.id) {
                inputs.push(column.clone());
            }
        }
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(inputs), Err)
}

fn plan(
    tree: ast::Expr,
    schema: &SchemaRef,
    compared: &[Column],
    rewriter: &mut Rewriter,
) -> df::Result<Arc<dyn PhysicalExpr>> {
    let schema = Arc::new(DFSchema::try_from(schema.clone())?);
    let planner = SqlToRel::new_with_options(&*DIALECT, parser_options());
    let expr = planner.sql_to_expr(tree, &schema, &mut PlannerContext::new())?;
    if expanded_nodes(&expr)? > MAX_EXPANDED_NODES {
        return plan_err!("too many of BETWEEN, IN and coalesce are nested in each other. Simplify it");
    }
    let expr = rewriter.rewrite(held_as_text::rewrite(expr, compared)?, &schema)?.data;
    expr.apply(|node| match node {
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            plan_err!("{}() can give another result for the same row. Use the row's own values", call.name())
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
    let expr = simplifier.simplify(checked::arithmetic(simplifier.coerce(expr, &schema)?, &schema)?.data)?;
    create_physical_expr(&expr, &schema, &ExecutionProps::new(), &PhysicalPlanningContext::default())
}

/// Simplifying copies the first operand of some forms, so nesting them multiplies the work.
fn expanded_nodes(expr: &Expr) -> df::Result<usize> {
    let copies = match expr {
        Expr::Between(_) | Expr::InList(_) => 3,
        Expr::ScalarFunction(call) if call.func.short_circuits() => 2,
        _ => 1,
    };
    let mut nodes = 1_usize;
    expr.apply_children(|child| {
        nodes = nodes.saturating_add(expanded_nodes(child)?.saturating_mul(copies));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(nodes)
}

/// A type in the words of SQL, for messages.
pub(crate) fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Timestamp(_, None) => "timestamp".into(),
        DataType::Timestamp(_, Some(_)) => "timestamptz".into(),
        DataType::Date32 | DataType::Date64 => "date".into(),
        DataType::List(element) => format!("array<{}>", type_name(element.data_type())),
        text if text.is_string() => "string".into(),
        number if number.is_integer() => "integer".into(),
        number if number.is_floating() => "float".into(),
        number if number.is_decimal() => "decimal".into(),
        other => other.to_string().to_lowercase(),
    }
}
