//! Reads an array as PostgreSQL prints it.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// It has several dimensions, or does not start at index 1.
    Shape,
    Malformed,
}

/// Gives each element of `{1,NULL,"a \"b\""}`.
#[inline]
pub fn read(text: &str, delimiter: char, mut element: impl FnMut(Option<&str>)) -> Result<(), Fault> {
    if text.starts_with('[') && text.contains("]={") || text.starts_with("{{") {
        return Err(Fault::Shape);
    }
    let mut rest = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).ok_or(Fault::Malformed)?;
    if rest.is_empty() {
        return Ok(());
    }
    loop {
        if let Some(quoted) = rest.strip_prefix('"') {
            let value;
            (value, rest) = unquote(quoted).ok_or(Fault::Malformed)?;
            element(Some(&value));
        } else {
            let value;
            (value, rest) = rest.split_at(rest.find([delimiter, '"', '\\', '{', '}']).unwrap_or(rest.len()));
            if value.is_empty() {
                return Err(Fault::Malformed);
            }
            element((value != "NULL").then_some(value));
        }
        if rest.is_empty() {
            return Ok(());
        }
        rest = rest.strip_prefix(delimiter).ok_or(Fault::Malformed)?;
    }
}

/// What comes before the closing quote, and after it.
fn unquote(mut text: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut value = Cow::Borrowed("");
    loop {
        let (plain, rest) = text.split_at(text.find(['"', '\\'])?);
        value += plain;
        let mut rest = rest.chars();
        if rest.next()? == '"' {
            return Some((value, rest.as_str()));
        }
        value.to_mut().push(rest.next()?);
        text = rest.as_str();
    }
}
