//! A parsed shell command, and what its exit status means.

/// A command or a pipeline.
pub struct Command<'a> {
    pub start: usize,
    pub end: usize,
    /// The words of a simple command, without its assignments.
    pub words: Vec<&'a str>,
    pub status: Status,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Checked,
    /// It is checked without a message, since a check inside it has already named the line.
    CheckedQuietly,
    /// A non-zero status is not a failure, or the lines inside it have their own checks.
    Unchecked,
}

impl Command<'_> {
    pub fn name(&self) -> &str {
        self.words.first().copied().unwrap_or_default()
    }

    pub fn has_option(&self, letters: &[char]) -> bool {
        let is_option = |word: &&str| word.starts_with('-') && !word.starts_with("--");
        self.words.iter().any(|word| is_option(word) && word.contains(letters))
    }

    pub fn is_grep(&self) -> bool {
        matches!(self.name(), "grep" | "egrep" | "fgrep" | "rg" | "pgrep")
    }

    /// Whether its status answers a question, as in `[ -f x ] && y`.
    pub fn is_test(&self) -> bool {
        matches!(self.name(), "[" | "[[" | "((" | "test" | "which" | "type" | "hash")
            || (self.name() == "command" && self.has_option(&['v']))
            || self.is_grep()
    }

    pub fn stops_reading_early(&self) -> bool {
        let mentions = |text| self.words.iter().any(|word| word.contains(text));
        match self.name() {
            "head" => true,
            "sed" => mentions("q"),
            "awk" => mentions("exit"),
            _ => self.is_grep() && self.has_option(&['q', 'm']),
        }
    }
}
