//! A sweep: what differs between the jobs of a batch. Its size does not grow with their number.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bundle::Bundle;
use crate::error::SpecError;
use crate::range::IndexRange;

/// Every command, with every combination of the grid's values, at every index of the array. The
/// combinations are numbered from 1 in that order, the last part varying fastest. With neither
/// commands nor a grid, a job's number is simply its index.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sweep {
    /// The lines of a batch file.
    pub commands: Option<Table>,
    pub grid: Vec<Axis>,
    /// The array that multiplies the commands and the grid.
    pub array: Option<IndexRange>,
    /// In a rerun of scattered jobs, the combination that each job stands for.
    pub picks: Option<Table>,
}

/// A table in the object store, whose rows can be read a few at a time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Table {
    pub object: Bundle,
    pub rows: u32,
}

/// A variable of a grid, written `NAME=a,b`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Axis {
    pub name: String,
    pub values: Vec<String>,
}

/// One job's values in a sweep, without its command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Its `$STADO_INDEX`.
    pub index: u32,
    pub parameters: Vec<(String, String)>,
}

impl Sweep {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The range of the combinations' numbers. None if there are neither commands nor a grid.
    pub fn combinations(&self) -> Result<Option<IndexRange>, SpecError> {
        if self.commands.is_none() && self.grid.is_empty() {
            return Ok(None);
        }
        let commands = self.commands.iter().map(|table| table.rows as usize);
        let values = self.grid.iter().map(|axis| axis.values.len());
        let indexes = self.array.map(|array| array.count() as usize);
        let factors: Vec<_> = commands.chain(values).chain(indexes).collect();
        let product = factors.iter().try_fold(1_usize, |product, n| product.checked_mul(*n));
        match product.and_then(|jobs| u32::try_from(jobs).ok()) {
            Some(0) => Err(SpecError::EmptySweep),
            Some(jobs @ ..=IndexRange::MAX_JOBS) => Ok(IndexRange::new(1, jobs)),
            _ => {
                let factors: Vec<_> = factors.iter().map(usize::to_string).collect();
                Err(SpecError::TooManyJobs(factors.join(" × ")))
            }
        }
    }

    /// The row of a combination, and the zero-based position of its command.
    pub fn row(&self, combination: u32) -> (Row, u32) {
        let mut rest = combination.saturating_sub(1);
        let mut digit = |base: u32| {
            let digit = rest % base.max(1);
            rest /= base.max(1);
            digit
        };
        let index = self.array.map_or(combination, |array| array.first() + digit(array.count()));
        let parameters = self.grid.iter().rev().filter_map(|Axis { name, values }| {
            Some((name.clone(), values.get(digit(values.len() as u32) as usize)?.clone()))
        });
        let mut parameters: Vec<_> = parameters.collect();
        parameters.reverse();
        (Row { index, parameters }, rest)
    }
}

impl Axis {
    /// Escapes `value` for a comma-separated list.
    pub fn escape(value: &str) -> String {
        value.replace('\\', r"\\").replace(',', r"\,")
    }
}

impl FromStr for Axis {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, list) = (text.split_once('=').filter(|(_, list)| !list.is_empty()))
            .ok_or(SpecError::InvalidAxis)?;
        let (mut values, mut value) = (Vec::new(), String::new());
        let mut characters = list.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                ',' => values.push(std::mem::take(&mut value)),
                '\\' => value.push(characters.next_if(|c| matches!(c, ',' | '\\')).unwrap_or('\\')),
                other => value.push(other),
            }
        }
        // A stray comma would be paid for as a whole further set of jobs.
        if value.is_empty() {
            return Err(SpecError::TrailingComma);
        }
        values.push(value);
        Ok(Self { name: name.trim().to_owned(), values })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(axes: &[&str]) -> Sweep {
        Sweep { grid: axes.iter().map(|axis| axis.parse().unwrap()).collect(), ..Sweep::default() }
    }

    #[test]
    fn the_array_varies_fastest_and_the_commands_slowest() {
        let commands = Table { object: Bundle { sha256: String::new(), bytes: 0 }, rows: 2 };
        let (commands, array) = (Some(commands), IndexRange::new(7, 8));
        let sweep = Sweep { commands, array, ..grid(&["a=x,y", "b=p,q,r"]) };
        assert_eq!(sweep.combinations(), Ok(IndexRange::new(1, 24)));
        let spell = |combination| {
            let (Row { index, parameters }, command) = sweep.row(combination);
            format!("{command}{}{}{index}", parameters[0].1, parameters[1].1)
        };
        let expected = ["0xp7", "0xp8", "0xq7", "0yp7", "1xp7", "1yr8"];
        assert_eq!([1, 2, 3, 7, 13, 24].map(spell), expected);
    }

    #[test]
    fn a_product_that_overflows_is_still_too_many() {
        assert!(grid(&["a=0,1,2,3,4,5,6,7,8,9"; 6]).combinations().is_ok());
        let refusal = grid(&["a=0,1"; 70]).combinations().unwrap_err().to_string();
        assert!(refusal.contains("more than 1,000,000 jobs"), "{refusal}");
    }

    #[test]
    fn an_escaped_value_comes_back_as_it_was() {
        let values = ["", "1,2", r"C:\new\", r"\,", " a=b "];
        let text = format!("x={}", values.map(Axis::escape).join(","));
        assert_eq!(text.parse::<Axis>().unwrap().values, values);
        assert_eq!(r"x=\d+,b".parse::<Axis>().unwrap().values, [r"\d+", "b"]);
    }
}
