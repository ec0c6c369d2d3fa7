//! Rows as a table for people, or as CSV or JSON.

use std::io::{ErrorKind, Write, stdout};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cli::Format;
use crate::sizes;

/// Columns that only scripts get.
const DETAILS: [&str; 3] = ["ranks", "iterations", "min_ns"];

/// Whether a field goes without saying.
fn is_usual(column: &str, field: &Field) -> bool {
    matches!((column, field), ("misalign", Field::Count(0)) | ("ops", Field::Count(1)))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Empty,
    Text(String),
    Count(u64),
    Bytes(usize),
    Real(f64),
}

impl From<&str> for Field {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<f64> for Field {
    fn from(number: f64) -> Self {
        Self::Real(number)
    }
}

impl<T: Into<Self>> From<Option<T>> for Field {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, T::into)
    }
}

/// With at least `digits` significant digits.
fn decimal(number: f64, digits: i32) -> String {
    format!("{number:.*}", (f64::from(digits - 1) - number.log10().floor()).clamp(0.0, 12.0) as usize)
}

impl Field {
    fn for_scripts(&self) -> String {
        match self {
            Self::Empty => String::new(),
            Self::Text(text) => text.clone(),
            Self::Count(count) => count.to_string(),
            Self::Bytes(bytes) => bytes.to_string(),
            Self::Real(number) => decimal(*number, 6),
        }
    }

    fn for_people(&self) -> String {
        match *self {
            Self::Bytes(bytes) => sizes::show(bytes),
            Self::Real(number) => decimal(number, 3),
            _ => self.for_scripts(),
        }
    }

    fn json(&self) -> Value {
        match self {
            Self::Empty => Value::Null,
            Self::Text(text) => text.as_str().into(),
            _ => self.for_scripts().parse().unwrap_or_default(),
        }
    }
}

pub struct Table<const N: usize> {
    pub columns: [&'static str; N],
    pub rows: Vec<[Field; N]>,
}

impl<const N: usize> Table<N> {
    pub fn print(&self, format: Format) -> Result<()> {
        let text = match format {
            Format::Table => self.aligned().into_bytes(),
            Format::Csv => self.csv()?,
            Format::Json => self.json().into_bytes(),
        };
        match stdout().write_all(&text) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result.context("writing the results"),
        }
    }

    fn csv(&self) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.columns)?;
        self.rows.iter().try_for_each(|row| writer.write_record(row.iter().map(Field::for_scripts)))?;
        Ok(writer.into_inner()?)
    }

    fn json(&self) -> String {
        let object = |row: &[Field; N]| Value::from_iter(self.columns.into_iter().zip(row.iter().map(Field::json)));
        format!("{:#}\n", Value::from_iter(self.rows.iter().map(object)))
    }

    /// Leaves out the columns that say nothing.
    fn aligned(&self) -> String {
        let mut lines = vec![String::new(); self.rows.len() + 1];
        for (index, name) in self.columns.into_iter().enumerate() {
            let fields = || self.rows.iter().map(|row| &row[index]);
            if DETAILS.contains(&name) || fields().all(|field| *field == Field::Empty || is_usual(name, field)) {
                continue;
            }
            let cells = Vec::from_iter([name.to_owned()].into_iter().chain(fields().map(Field::for_people)));
            let width = cells.iter().map(String::len).max().unwrap_or(0);
            let is_text = fields().any(|field| matches!(field, Field::Text(_)));
            for (line, cell) in lines.iter_mut().zip(cells) {
                *line += &if is_text { format!("{cell:width$}  ") } else { format!("{cell:>width$}  ") };
            }
        }
        lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn people_get_aligned_columns_and_scripts_get_all() {
        let rows = vec![
            ["a,b".into(), Field::Bytes(4096), Field::Empty, 1234.56.into()],
            ["put".into(), Field::Bytes(8), Field::Empty, 0.5.into()],
        ];
        let table = Table { columns: ["case", "bytes", "note", "ns"], rows };
        assert_eq!(table.aligned(), "case  bytes     ns\na,b      4K   1235\nput       8  0.500\n");
        assert_eq!(table.csv().unwrap(), b"case,bytes,note,ns\n\"a,b\",4096,,1234.56\nput,8,,0.500000\n");
    }
}
