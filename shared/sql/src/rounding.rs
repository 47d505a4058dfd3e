//! Keeps the digits that Arrow cuts off: in a cast to an integer, and in a division of decimals.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::cast::as_float64_array;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarUDF, Volatility, cast, create_udf, try_cast,
};

/// Where a float goes that lies between two integers. A decimal always goes away from zero.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Halves {
    /// As in PostgreSQL.
    ToEven,
    /// As in Athena.
    AwayFromZero,
}

static ROUND_TO_EVEN: LazyLock<ScalarUDF> = LazyLock::new(|| {
    let body = |args: &[ColumnarValue]| {
        let [floats] = take_function_args("rint", ColumnarValue::values_to_arrays(args)?)?;
        let whole = as_float64_array(&floats)?.unary::<_, Float64Type>(f64::round_ties_even);
        Ok(ColumnarValue::Array(Arc::new(whole)))
    };
    create_udf("rint", vec![DataType::Float64], DataType::Float64, Volatility::Immutable, Arc::new(body))
});

/// The nearest whole number. With `or_null`, one that is too large is NULL.
pub(crate) fn whole(value: Expr, of: &DataType, halves: Halves, or_null: bool) -> Expr {
    match halves {
        // Arrow does round when it takes digits off a decimal.
        _ if of.is_decimal() && or_null => try_cast(value, DataType::Decimal128(38, 0)),
        _ if of.is_decimal() => cast(value, DataType::Decimal128(38, 0)),
        Halves::ToEven if of.is_floating() => ROUND_TO_EVEN.call(vec![value]),
        Halves::AwayFromZero if of.is_floating() => round(vec![value]),
        _ => value,
    }
}

/// Arrow gives a quotient only four more places than its dividend has. With 30, one that does not
/// come out even still shows it.
pub(crate) fn long_division(dividend: Expr, divisor: Expr, schema: &DFSchema) -> Result<Expr> {
    const PLACES: i8 = 26;
    let places = |data_type: &DataType| match *data_type {
        DataType::Decimal128(_, places) | DataType::Decimal256(_, places) => Some(places),
        _ => data_type.is_integer().then_some(0),
    };
    let types = [dividend.get_type(schema)?, divisor.get_type(schema)?];
    let wide = |value, places| cast(value, DataType::Decimal256(76, places));
    Ok(match types.each_ref().map(places) {
        [Some(above), Some(below)] if types.iter().any(DataType::is_decimal) => {
            wide(dividend, above.max(PLACES)) / wide(divisor, below)
        }
        _ => dividend / divisor,
    })
}
