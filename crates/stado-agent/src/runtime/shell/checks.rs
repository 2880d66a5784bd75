//! The checks that are inserted into a script to stop it at a failing line, and to keep a pipeline
//! from hiding a failure.
//!
//! `set -e -o pipefail` cannot do this. It would stop `a; b` after `a`, miss a failing `a && b`,
//! fail `yes | head`, and apply to sourced files. No line break is added, so line numbers stay
//! right.

use super::command::{Command, Status};
use super::lexer::Lexer;
use super::quote;

const MAX_QUOTED_CHARS: usize = 80;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Bash,
    Posix,
}

/// Collects the calls to insert, which are to the functions of `prelude.sh`.
pub struct Checks<'a> {
    script: &'a str,
    dialect: Dialect,
    insertions: Vec<Insertion>,
    scope: Scope,
    /// Whether the script has chosen for itself how pipelines fail.
    sets_pipefail: bool,
    /// Whether it passes functions to another shell, which would lack the prelude.
    shares_functions: bool,
    /// Whether it signals or lists its background commands, and so needs their own process ids.
    manages_processes: bool,
    /// Whether it waits for its background commands with a bare `wait`.
    checks_wait: bool,
    is_in_substitution: bool,
    /// Whether it is a setup, whose variables must be saved wherever it ends.
    saves_variables: bool,
}

struct Insertion {
    offset: usize,
    text: String,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Ends the script or function if its line has failed.
    LineCheck,
    /// Opens the group that keeps a line check off the tests before it, as in `[ -f x ] && y`.
    LineCheckGroup,
    /// Turns a built-in command into the function that replaces it.
    Prefix,
    Other,
}

impl Insertion {
    fn is_line_check(&self) -> bool {
        matches!(self.kind, Kind::LineCheck | Kind::LineCheckGroup)
    }
}

/// What a failing line ends.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Script,
    Function,
    SubshellOfFunction,
}

/// The state at the start of a construct, which the parser hands back at its end.
#[derive(Clone, Copy)]
pub struct Mark {
    offset: usize,
    insertions: usize,
    scope: Scope,
    is_in_substitution: bool,
}

impl<'a> Checks<'a> {
    pub fn new(script: &'a str, dialect: Dialect, saves_variables: bool) -> Self {
        let words = || script.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c));
        let has_word = |wanted| words().any(|word| word == wanted);
        let manages_processes =
            ["kill", "pkill", "killall", "jobs", "disown"].into_iter().any(has_word);
        let has_any = |texts: &[&str]| texts.iter().any(|text| script.contains(text));
        Self {
            script,
            dialect,
            insertions: Vec::new(),
            scope: Scope::Script,
            sets_pipefail: false,
            shares_functions: has_any(&["export -f", "declare -f", "typeset -f"]),
            manages_processes,
            checks_wait: dialect == Dialect::Bash
                && has_word("wait")
                && !manages_processes
                && !has_any(&["$!", "${!}", "wait -", "wait %"]),
            is_in_substitution: false,
            saves_variables,
        }
    }

    /// Returns the script with the checks inserted.
    pub fn apply(mut self) -> String {
        let script = self.script;
        let is_one_command = self.insertions.iter().filter(|it| it.is_line_check()).count() == 1
            && self.insertions.last().is_some_and(|last| {
                let mut after = Lexer::new(&script[last.offset..]);
                last.is_line_check() && after.skip_lines().is_some() && after.peek().is_none()
            });
        if is_one_command || !script.trim().contains('\n') {
            self.remove_line_checks(0);
        }

        // A prefix must come right before its word.
        self.insertions.sort_by_key(|insertion| (insertion.offset, insertion.kind == Kind::Prefix));
        let mut checked = String::new();
        let mut copied = 0;
        for Insertion { offset, text, .. } in &self.insertions {
            checked.push_str(&script[copied..*offset]);
            checked.push_str(text);
            copied = *offset;
        }
        checked + &script[copied..]
    }

    pub fn mark(&self) -> Mark {
        let Self { scope, is_in_substitution, .. } = *self;
        Mark { offset: 0, insertions: self.insertions.len(), scope, is_in_substitution }
    }

    pub fn enter_subshell(&mut self, offset: usize) -> Mark {
        let mark = Mark { offset, ..self.mark() };
        if self.scope == Scope::Function {
            self.scope = Scope::SubshellOfFunction;
        }
        self.is_in_substitution |= self.script[..offset].ends_with("$(");
        mark
    }

    pub fn leave_subshell(&mut self, mark: Mark, end: usize) {
        self.scope = mark.scope;
        self.is_in_substitution = mark.is_in_substitution;
        if !self.script[mark.offset..end].contains('\n') {
            self.remove_line_checks(mark.insertions);
        }
    }

    pub fn enter_function(&mut self) -> Mark {
        let mark = self.mark();
        self.scope = Scope::Function;
        mark
    }

    pub fn leave_function(&mut self, mark: Mark) {
        self.scope = mark.scope;
        if self.shares_functions {
            self.insertions.truncate(mark.insertions);
        }
    }

    /// The script itself tests the status of what was parsed since `mark`.
    pub fn condition(&mut self, mark: Mark) {
        self.remove_line_checks(mark.insertions);
    }

    pub fn background_command(&mut self, mark: Mark, end: usize) {
        if self.checks_wait {
            self.insert(end, " { __stado_started; } 2>/dev/null; ", Kind::Other);
        } else if self.manages_processes {
            // A group around a pipeline would change what `$!` names.
            self.insertions.truncate(mark.insertions);
        }
    }

    pub fn compound_command(&mut self, mark: Mark, command: &mut Command) {
        // In `for f in *; do [ -f $f ] && x; done`, only the check inside can distinguish a failure
        // from a false test.
        let has_test =
            self.insertions[mark.insertions..].iter().any(|it| it.kind == Kind::LineCheckGroup);
        if !self.script[command.start..command.end].contains('\n') && !has_test {
            self.remove_line_checks(mark.insertions);
            if command.words.is_empty() {
                command.status = Status::Checked;
            }
        }
    }

    pub fn simple_command(&mut self, command: &mut Command) {
        match command.name() {
            "set" => self.set_command(command),
            "wait" if self.checks_wait && &self.script[command.start..command.end] == "wait" => {
                self.insert(command.start, "__stado_", Kind::Prefix);
            }
            name @ ("exit" | "exec")
                if self.saves_variables && (name == "exit" || command.words.len() > 1) =>
            {
                self.insert(command.start, "{ __stado_save_variables; ", Kind::Other);
                self.insert(command.end, "; }", Kind::Other);
            }
            "let" => command.status = Status::Unchecked,
            _ => {}
        }
    }

    pub fn line(&mut self, pipelines: &[Command], has_or: bool) {
        let (Some(first), Some(last)) = (pipelines.first(), pipelines.last()) else { return };
        let is_jump = matches!(last.name(), "break" | "continue" | "exit" | "return");
        let first_non_test =
            pipelines.iter().position(|it| !it.is_test()).filter(|_| !has_or).unwrap_or(0);
        // Whether only one pipeline is left after any leading tests.
        let has_one_action = first_non_test + 1 == pipelines.len();
        if is_jump
            || self.reads_pipestatus(last.end)
            || (last.status == Status::Unchecked && (has_one_action || has_or))
        {
            return;
        }
        let has_message =
            self.scope == Scope::Script && !(has_one_action && last.status != Status::Checked);
        let description = if has_message { self.describe(first.start) } else { String::new() };
        // `"$_"` is passed on so that the next line still finds it. `set -x` prints none of this.
        let last_argument = if self.dialect == Dialect::Bash { r#" "$_""# } else { "" };
        let check = if self.scope == Scope::Function {
            format!(
                "; {{ if __stado_stops{last_argument}; then return \"$__stado_status\"; fi; \
                 __stado_restore{last_argument}; }} 2>/dev/null"
            )
        } else {
            let description = String::from_utf8_lossy(&quote(description.as_bytes())).into_owned();
            format!("; {{ __stado_line {description}{last_argument}; }} 9>&2 2>/dev/null")
        };
        if first_non_test == 0 {
            self.insert(last.end, check, Kind::LineCheck);
        } else {
            self.insert(pipelines[first_non_test].start, "{ ", Kind::LineCheckGroup);
            self.insert(last.end, check + "; }", Kind::LineCheck);
        }
    }

    fn describe(&self, start: usize) -> String {
        let (before, from) = self.script.split_at(start);
        let line_start = before.rfind('\n').map_or(0, |offset| offset + 1);
        let line_end = start + from.find('\n').unwrap_or(from.len());
        let line = self.script[line_start..line_end].trim();
        let shown: String = line.chars().take(MAX_QUOTED_CHARS).collect();
        let ellipsis = if shown.len() < line.len() { "..." } else { "" };
        format!("line {}: {shown}{ellipsis}", before.matches('\n').count() + 1)
    }

    pub fn pipeline(&mut self, start: usize, stages: &[Command]) {
        let Some((last, before_last @ [_, ..])) = stages.split_last() else { return };
        if self.sets_pipefail || self.reads_pipestatus(last.end) {
            return;
        }
        // The letters are those that `__stado_has_failed` reads.
        let kind = |(index, stage): (usize, &Command)| {
            // In `last=$(ls *.pt 2>/dev/null | tail -1)`, finding nothing is not a failure.
            let is_lookup = matches!(stage.name(), "ls" | "find")
                || self.script[stage.start..stage.end].replace(' ', "").contains("2>/dev/null");
            if self.is_in_substitution && is_lookup {
                'l'
            } else if stage.is_grep() {
                'g'
            } else if stages[index + 1..].iter().any(Command::stops_reading_early) {
                'h'
            } else {
                '-'
            }
        };
        let kinds: String = stages.iter().enumerate().map(kind).collect();
        let after = match self.dialect {
            Dialect::Bash => format!(r#"__stado_pipeline {kinds} "${{PIPESTATUS[@]}}""#),
            Dialect::Posix => {
                for (index, (stage, kind)) in before_last.iter().zip(kinds.chars()).enumerate() {
                    self.insert(if index == 0 { start } else { stage.start }, "{ ", Kind::Other);
                    let record = format!(" || __stado_stage {start} {kind}; }}");
                    self.insert(stage.end, record, Kind::Other);
                }
                format!("__stado_stages {start}")
            }
        };
        self.append_call(start, last.end, &after);
    }

    /// `set +e` turns the line checks off, and `set -e` turns them on again.
    fn set_command(&mut self, command: &Command) {
        self.sets_pipefail |= command.words.contains(&"pipefail");
        let options = command.words.iter().take_while(|word| **word != "--");
        let mut sign = None;
        let mut previous = "";
        for word in options {
            if word.starts_with(['-', '+']) && word.contains('e') {
                sign = word.chars().next();
            } else if *word == "errexit" {
                sign = previous.chars().next();
            }
            previous = word;
        }
        if let Some(sign) = sign {
            let value = if sign == '-' { "1" } else { "" };
            self.append_call(command.start, command.end, &format!("__stado_strict={value}"));
        }
    }

    /// Whether the next command looks at `PIPESTATUS`, which any added call would overwrite.
    fn reads_pipestatus(&self, end: usize) -> bool {
        let mut next = Lexer::new(self.script[end..].trim_start_matches([' ', '\t', ';']));
        next.skip_lines();
        next.rest().lines().next().is_some_and(|line| line.contains("PIPESTATUS"))
    }

    /// Wraps `start..end` in a group, followed by a call that `set -x` does not print.
    fn append_call(&mut self, start: usize, end: usize, call: &str) {
        self.insert(start, "{ ", Kind::Other);
        self.insert(end, format!("; {{ {call}; }} 2>/dev/null; }}"), Kind::Other);
    }

    fn insert(&mut self, offset: usize, text: impl Into<String>, kind: Kind) {
        self.insertions.push(Insertion { offset, text: text.into(), kind });
    }

    fn remove_line_checks(&mut self, first: usize) {
        let later = self.insertions.split_off(first);
        self.insertions.extend(later.into_iter().filter(|insertion| !insertion.is_line_check()));
    }
}
