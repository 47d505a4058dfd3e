//! Rewrites a planned expression to mean what it means in PostgreSQL, before DataFusion coerces it.

use arrow::datatypes::{DataType, TimeUnit};
use chrono_tz::Tz;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, cast, lit, try_cast};
use datapump_model::ColumnType;

use super::calendar::{Part, Period};
use super::function::Operation;
use super::zone::Zone;
use super::{DAY, SECOND, text};
use crate::array_text;
use crate::purpose::Purpose;
use crate::rounding::{long_division, whole};

/// Values that meet are brought to the last of their kinds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    Date,
    Wall,
    Instant,
}

impl Moment {
    fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Date32 | DataType::Date64 => Some(Self::Date),
            DataType::Timestamp(_, None) => Some(Self::Wall),
            DataType::Timestamp(_, Some(_)) => Some(Self::Instant),
            _ => None,
        }
    }

    fn arrow(self) -> DataType {
        match self {
            Self::Date => DataType::Date32,
            Self::Wall => ColumnType::Timestamp.arrow(),
            Self::Instant => ColumnType::TimestampTz.arrow(),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Rewriter {
    zone: Zone,
    purpose: Purpose,
    /// Whether another zone could have given another result.
    pub used_zone: bool,
}

impl Rewriter {
    pub fn new(zone: Tz, purpose: Purpose) -> Self {
        Self { zone: zone.into(), purpose, used_zone: false }
    }

    pub fn rewrite(&mut self, expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let mut pass = Pass { settings: self, schema };
        expr.transform_up(|node| pass.node(node).map(Transformed::yes))
    }
}

struct Pass<'a> {
    settings: &'a mut Rewriter,
    schema: &'a DFSchema,
}

impl Pass<'_> {
    fn zone(&mut self) -> Zone {
        self.settings.used_zone = true;
        self.settings.zone
    }

    fn moment(&self, expr: &Expr) -> Result<Option<Moment>> {
        Ok(Moment::of(&expr.get_type(self.schema)?))
    }

    fn node(&mut self, mut node: Expr) -> Result<Expr> {
        match node {
            Expr::Cast(to) => return self.cast(*to.expr, to.field.data_type(), false),
            Expr::TryCast(to) => return self.cast(*to.expr, to.field.data_type(), true),
            Expr::BinaryExpr(binary) => return self.binary(binary),
            Expr::ScalarFunction(call) => return self.call(call),
            Expr::Between(ref mut range) => {
                self.unify([&mut *range.expr, &mut range.low, &mut range.high])?
            }
            Expr::InList(ref mut set) => self.unify(set.list.iter_mut().chain([&mut *set.expr]))?,
            Expr::Case(ref mut case) => {
                let (whens, thens): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
                self.unify(whens.into_iter().chain(case.expr.as_deref_mut()))?;
                self.unify(thens.into_iter().chain(case.else_expr.as_deref_mut()))?;
            }
            _ => {}
        }
        Ok(node)
    }

    /// Gives one type to values that are compared or merged, where DataFusion would choose badly.
    fn unify<'e>(&mut self, operands: impl IntoIterator<Item = &'e mut Expr>) -> Result<()> {
        let typed = operands.into_iter().map(|operand| Ok((operand.get_type(self.schema)?, operand)));
        let typed: Vec<(DataType, &mut Expr)> = typed.collect::<Result<_>>()?;
        let moment = typed.iter().filter_map(|(data_type, _)| Moment::of(data_type)).max();
        let has_number = typed.iter().any(|(data_type, _)| data_type.is_numeric());
        let has_float = typed.iter().any(|(data_type, _)| data_type.is_floating());
        let has_decimal = typed.iter().any(|(data_type, _)| data_type.is_decimal());
        let has_duration = typed.iter().any(|(data_type, _)| matches!(data_type, DataType::Duration(_)));
        for (data_type, operand) in typed {
            if let Some(moment) = moment.filter(|_| data_type.is_string() || Moment::of(&data_type).is_some())
            {
                *operand = self.convert(std::mem::take(operand), &moment.arrow(), false)?;
            } else if has_float && data_type.is_decimal() {
                *operand = cast(std::mem::take(operand), DataType::Float64);
            } else if has_duration && matches!(data_type, DataType::Interval(_)) {
                *operand = as_duration(std::mem::take(operand));
            } else if has_decimal && let Some(number) = literal_text(operand) {
                *operand = quoted_decimal(number)?;
            } else if has_number && data_type.is_string() && literal_text(operand).is_none() {
                return plan_err!(
                    "{operand} is a string in the lake, and is used with a number. \
                     Write CAST({operand} AS DECIMAL(38, 10)) to use it as a number"
                );
            }
        }
        Ok(())
    }

    /// A cast that the user wrote.
    fn cast(&mut self, mut expr: Expr, to: &DataType, or_null: bool) -> Result<Expr> {
        let (from, purpose) = (expr.get_type(self.schema)?, self.settings.purpose);
        if let Some(halves) = purpose.halves().filter(|_| to.is_integer()) {
            expr = whole(expr, &from, halves, or_null);
        } else if from.is_string() && to.is_nested() && purpose != Purpose::Partition {
            expr = array_text::split(expr, or_null);
        } else if let (DataType::List(from), DataType::List(to), Some(_)) = (&from, to, purpose.now())
            && (from.data_type().is_decimal() || from.data_type().is_floating())
            && to.data_type().is_integer()
        {
            return plan_err!("a cast of a whole array would cut its fractions off. Cast the elements");
        } else if matches!(from, DataType::Decimal256(..)) && to.is_floating() {
            expr = cast(expr, DataType::Utf8);
        }
        self.convert(expr, to, or_null)
    }

    fn convert(&mut self, expr: Expr, to: &DataType, or_null: bool) -> Result<Expr> {
        let from = expr.get_type(self.schema)?;
        let plain = |expr| if or_null { try_cast(expr, to.clone()) } else { cast(expr, to.clone()) };
        Ok(match (Moment::of(&from), Moment::of(to)) {
            (Some(_), _) if from == *to => expr,
            (Some(Moment::Instant), Some(Moment::Instant)) => plain(expr),
            (Some(Moment::Instant), _) if to.is_temporal() => {
                let wall = wall_clock(expr, self.zone());
                self.convert(wall, to, or_null)?
            }
            (Some(Moment::Instant), _) if to.is_string() => Operation::Show(Some(self.zone())).call([expr]),
            (Some(Moment::Wall), _) if to.is_string() => Operation::Show(None).call([expr]),
            (Some(_), Some(Moment::Instant)) => {
                let wall = self.convert(expr, &Moment::Wall.arrow(), or_null)?;
                instant(wall, self.zone())
            }
            (None, Some(moment)) if from.is_string() => self.parse(expr, moment, or_null)?,
            (None, Some(Moment::Wall | Moment::Instant)) if from.is_numeric() => {
                return plan_err!("a number cannot be cast to a timestamp. Use to_timestamp(seconds)");
            }
            _ => plain(expr),
        })
    }

    fn parse(&mut self, expr: Expr, moment: Moment, or_null: bool) -> Result<Expr> {
        let literal = literal_text(&expr).map(|literal| (literal, text::parse(literal)));
        let zone = match (moment, literal) {
            (_, Some((literal, None))) if !or_null => {
                return plan_err!(
                    "'{literal}' is not a date or time like '2024-03-01' or '2024-03-01 10:00:00'"
                );
            }
            (Moment::Instant, Some((_, Some((_, Some(own)))))) => Some(own),
            (Moment::Instant, _) => Some(self.zone()),
            _ => None,
        };
        let parsed = Operation::Parse { zone, or_null }.call([expr]);
        self.convert(parsed, &moment.arrow(), or_null)
    }

    fn as_wall(&mut self, expr: Expr) -> Result<Expr> {
        self.convert(expr, &Moment::Wall.arrow(), false)
    }

    fn binary(&mut self, BinaryExpr { left, op, right }: BinaryExpr) -> Result<Expr> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, Minus, NotEq, Plus};
        let (mut left, mut right) = (*left, *right);
        // DataFusion's counts, such as `row_number()`, have no sign, and their difference needs one.
        let is_unsigned = |expr: &Expr| expr.get_type(self.schema).is_ok_and(|t| t.is_unsigned_integer());
        if op == Minus && is_unsigned(&left) && is_unsigned(&right) {
            (left, right) = (cast(left, DataType::Int64), cast(right, DataType::Int64));
        }
        if matches!(op, Plus | Minus) {
            let is_interval =
                |expr: &Expr| expr.get_type(self.schema).map(|t| matches!(t, DataType::Interval(_)));
            if op == Plus && is_interval(&left)? {
                std::mem::swap(&mut left, &mut right);
            }
            if is_interval(&right)? {
                return self.shift(left, op, right);
            }
        }
        if op.is_numerical_operators()
            || matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        {
            self.unify([&mut left, &mut right])?;
        }
        if op == Operator::Divide && self.settings.purpose == Purpose::Migration {
            return long_division(left, right, self.schema);
        }
        Ok(binary_expr(left, op, right))
    }

    fn shift(&mut self, time: Expr, op: Operator, interval: Expr) -> Result<Expr> {
        let only_hours = matches!(&interval,
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(by)), _) if by.months == 0 && by.days == 0);
        Ok(match self.moment(&time)? {
            Some(Moment::Instant) if !only_hours => {
                let by = if op == Operator::Minus { -interval } else { interval };
                Operation::Shift(self.zone()).call([time, by])
            }
            Some(Moment::Date) => binary_expr(self.as_wall(time)?, op, interval),
            _ => binary_expr(time, op, interval),
        })
    }

    fn call(&mut self, ScalarFunction { func, mut args }: ScalarFunction) -> Result<Expr> {
        let name = func.name();
        let take = std::mem::take::<Expr>;
        match (name, args.as_mut_slice()) {
            ("now" | "current_date" | "current_time", []) => return self.clock(name),
            ("timezone", [zone, time]) => return self.at_time_zone(take(time), zone),
            ("date_trunc", [unit, time]) if self.moment(time)?.is_some() => {
                return self.truncate(take(time), unit);
            }
            ("date_part", [unit, time]) if self.moment(time)?.is_some() => {
                let unit = literal_text(unit).unwrap_or_default();
                if let Some(part) = Part::named(unit) {
                    return self.part(part, take(time));
                }
                if !unit.eq_ignore_ascii_case("epoch") {
                    *time = self.as_wall(take(time))?;
                }
            }
            // Arrow gives the whole span in the unit, and PostgreSQL what is left after the larger units.
            ("date_part", [unit, span]) if matches!(span.get_type(self.schema)?, DataType::Duration(_)) => {
                let per_larger =
                    match literal_text(unit).unwrap_or_default().to_lowercase().trim_end_matches('s') {
                        "hour" => Some(24),
                        "minute" | "second" => Some(60),
                        _ => None,
                    };
                let whole = Expr::ScalarFunction(ScalarFunction { func, args });
                return Ok(per_larger.into_iter().fold(whole, |whole, count| whole % lit(count)));
            }
            ("to_date", [_, pattern]) if let Some(known) = literal_text(pattern).and_then(text::strftime) => {
                *pattern = lit(known);
            }
            ("to_char", [time, pattern]) if self.moment(time)?.is_some() => {
                *time = self.as_wall(take(time))?;
                if let Some(written) = literal_text(pattern) {
                    *pattern = lit(text::strftime(written).ok_or_else(|| {
                        plan_datafusion_err!(
                            "to_char does not know all of '{written}'. Use YYYY, MM, DD, HH24, MI and SS, with \
                             other letters in double quotes, or a pattern like '%Y-%m'"
                        )
                    })?);
                }
            }
            ("to_date" | "to_time" | "to_local_time", [time]) if self.moment(time)?.is_some() => {
                *time = self.as_wall(take(time))?;
            }
            ("to_timestamp", [seconds]) if seconds.get_type(self.schema)?.is_numeric() => {
                let exact = cast(take(seconds), DataType::Decimal128(24, 6)) * lit(SECOND);
                return Ok(cast(cast(round(vec![exact]), DataType::Int64), Moment::Instant.arrow()));
            }
            ("coalesce" | "nvl" | "nullif" | "greatest" | "least" | "make_array", all) => self.unify(all)?,
            (_, [time]) => {
                if let Some(part) = Part::named(name) {
                    return self.part(part, take(time));
                }
            }
            _ => {}
        }
        let call = Expr::ScalarFunction(ScalarFunction { func, args });
        // What is wrong with a call is told later, by coercion, in better words.
        Ok(match call.get_type(self.schema) {
            Ok(DataType::Timestamp(unit, zone)) if unit != TimeUnit::Microsecond => {
                cast(call, if zone.is_some() { Moment::Instant } else { Moment::Wall }.arrow())
            }
            _ => call,
        })
    }

    fn clock(&mut self, name: &str) -> Result<Expr> {
        let Some(now) = self.settings.purpose.now() else {
            return plan_err!(
                "{name} depends on the clock, so a row's value would change from run to run. \
                 Use the row's own dates"
            );
        };
        let now = lit(ScalarValue::TimestampMicrosecond(Some(now.timestamp_micros()), Some("UTC".into())));
        match name {
            "current_date" => self.convert(now, &DataType::Date32, false),
            "current_time" => self.convert(now, &DataType::Time64(TimeUnit::Nanosecond), false),
            _ => Ok(now),
        }
    }

    fn part(&mut self, part: Part, time: Expr) -> Result<Expr> {
        let data_type = time.get_type(self.schema)?;
        let time = match time {
            // A date has the same parts as its midnight.
            Expr::Cast(to)
                if data_type == Moment::Wall.arrow() && self.moment(&to.expr)? == Some(Moment::Date) =>
            {
                *to.expr
            }
            _ if data_type.is_string() || matches!(data_type, DataType::Timestamp(..)) => {
                self.as_wall(time)?
            }
            _ => time,
        };
        Ok(Operation::Part(part).call([time]))
    }

    fn truncate(&mut self, time: Expr, unit: &Expr) -> Result<Expr> {
        let Some(period) = literal_text(unit).and_then(Period::named) else {
            return plan_err!(
                "date_trunc takes 'year', 'quarter', 'month', 'week', 'day', 'hour', 'minute' or 'second'"
            );
        };
        let zone = (self.moment(&time)? == Some(Moment::Instant)).then(|| self.zone());
        Ok(Operation::Truncate(period, zone).call([time]))
    }

    fn at_time_zone(&mut self, time: Expr, zone: &Expr) -> Result<Expr> {
        let name = literal_text(zone).unwrap_or_default();
        let Some(zone) = Zone::named(name) else {
            return plan_err!("'{name}' is not a time zone. Use a name such as 'America/Sao_Paulo' or 'UTC'");
        };
        Ok(match self.moment(&time)? {
            Some(Moment::Wall) => instant(time, zone),
            _ => wall_clock(self.convert(time, &Moment::Instant.arrow(), false)?, zone),
        })
    }
}

// In UTC these two are plain casts, which cost nothing and which row group pruning sees through.

fn wall_clock(instant: Expr, zone: Zone) -> Expr {
    if zone == Zone::UTC {
        cast(instant, Moment::Wall.arrow())
    } else {
        Operation::WallClock(zone).call([instant])
    }
}

fn instant(wall: Expr, zone: Zone) -> Expr {
    if zone == Zone::UTC {
        cast(wall, Moment::Instant.arrow())
    } else {
        Operation::Instant(zone).call([wall])
    }
}

/// Arrow compares intervals field by field, so 100 hours would be less than a day.
fn as_duration(interval: Expr) -> Expr {
    let Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) = interval else {
        return cast(interval, DataType::Duration(TimeUnit::Microsecond));
    };
    let days = 30 * i64::from(span.months) + i64::from(span.days);
    lit(ScalarValue::DurationMicrosecond(Some(
        days.saturating_mul(DAY).saturating_add(span.nanoseconds / 1_000),
    )))
}

/// With all its digits. DataFusion would round it to the scale of the other side.
fn quoted_decimal(number: &str) -> Result<Expr> {
    let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
    let scale = number.split_once('.').map_or(0, |(_, fraction)| digits(fraction));
    match (u8::try_from(digits(number)), i8::try_from(scale)) {
        (Ok(precision @ 1..=38), Ok(scale)) if !number.contains(char::is_alphabetic) => {
            Ok(cast(lit(number), DataType::Decimal128(precision, scale)))
        }
        _ => plan_err!("'{number}' is not a decimal. Write up to 38 digits, such as 12.50"),
    }
}

pub(crate) fn literal_text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}
