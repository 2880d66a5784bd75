//! The hidden file in which a results folder records whose files it contains.
//!
//! It has one JSON value on each line and is only appended to. So an interrupted fetch leaves it
//! valid, and two fetches need no lock.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stado_model::{JobId, Lineage};

pub const FILE: &str = ".stado-fetched";

#[derive(Default)]
pub struct Record {
    /// None if the record is kept only in memory.
    path: Option<PathBuf>,
    pub owner: Option<Owner>,
    /// The entries, keyed by the job's number in the first batch.
    pub jobs: BTreeMap<u32, Entry>,
    /// The hash of each `index.csv` that Stado wrote, which shows whether the user has edited it.
    pub indexes: BTreeSet<String>,
    unsaved: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub lineage: Lineage,
    /// Whether the folder has a subfolder for each job, or else one job's files.
    pub has_subfolders: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub number: u32,
    pub id: JobId,
    /// Whether the job ran to its end, or its files were fetched.
    pub has_results: bool,
    pub row: Vec<String>,
    /// None if no files were fetched.
    pub files: Option<Files>,
}

/// Which of the files in a job's folder are the job's.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Files {
    Only(BTreeSet<String>),
    /// Used while a fetch is unfinished.
    AllExcept(BTreeSet<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    /// A new owner invalidates the lines before it.
    Owner(Owner),
    Job(Entry),
    Index(String),
}

impl Files {
    pub fn contains(&self, name: &str) -> bool {
        match self {
            Self::Only(names) => names.contains(name),
            Self::AllExcept(names) => !names.contains(name),
        }
    }
}

impl Record {
    pub fn empty(dir: &Path) -> Self {
        Self { path: Some(dir.join(FILE)), ..Self::default() }
    }

    pub fn load(dir: &Path) -> io::Result<Self> {
        let mut record = Self::empty(dir);
        let is_absent = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
        let bytes = match fs::read(dir.join(FILE)) {
            Err(error) if is_absent(error.kind()) => return Ok(record),
            bytes => bytes?,
        };
        // A line that a crash cut short does not parse.
        for line in bytes.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice) {
            record.apply(line);
        }
        Ok(record)
    }

    /// The line is written by the next [`save`](Self::save).
    pub fn add(&mut self, line: Line) -> io::Result<()> {
        let is_known = match &line {
            Line::Owner(owner) => self.owner == Some(*owner),
            Line::Job(entry) => self.jobs.get(&entry.number) == Some(entry),
            Line::Index(hash) => self.indexes.contains(hash),
        };
        if !is_known {
            self.unsaved.push(b'\n');
            serde_json::to_writer(&mut self.unsaved, &line)?;
            self.apply(line);
        }
        Ok(())
    }

    pub fn save(&mut self) -> io::Result<()> {
        if let Some(path) = self.path.as_ref().filter(|_| !self.unsaved.is_empty()) {
            let mut file = OpenOptions::new().create(true).append(true).open(path)?;
            file.write_all(&std::mem::take(&mut self.unsaved))?;
        }
        Ok(())
    }

    pub fn delete(&mut self) -> io::Result<()> {
        if let (Some(path), Some(_)) = (&self.path, self.owner.take()) {
            self.jobs.clear();
            self.indexes.clear();
            fs::remove_file(path)?;
        }
        Ok(())
    }

    fn apply(&mut self, line: Line) {
        match line {
            Line::Owner(owner) => {
                if self.owner.replace(owner) != Some(owner) {
                    self.jobs.clear();
                    self.indexes.clear();
                }
            }
            Line::Job(entry) => {
                self.jobs.insert(entry.number, entry);
            }
            Line::Index(hash) => {
                self.indexes.insert(hash);
            }
        }
    }
}
