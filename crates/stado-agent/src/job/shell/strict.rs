//! Adds calls to a script that stop it at a failing line and keep a pipeline from hiding a failure.
//!
//! `set -e -o pipefail` cannot do this. It would stop `a; b` after `a`, miss a failing `a && b`, fail
//! `yes | head`, and apply to sourced files. No line break is added, so line numbers stay right.

use super::lexer::{Lexer, Words};
use super::quote;

/// Turns a built-in command into the function that stands in for it.
const PREFIX: &str = "__stado_";
const MAX_NESTING: u32 = 64;
const MAX_QUOTED_CHARS: usize = 80;
const LIST_ENDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Bash,
    Posix,
}

/// Returns `None` if the script cannot be parsed. The calls are to the functions of `prelude.sh`.
pub fn add_checks(script: &str, dialect: Dialect, saves_variables: bool) -> Option<String> {
    let words = || script.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c));
    let has_word = |wanted| words().any(|word| word == wanted);
    let manages_processes =
        ["kill", "pkill", "killall", "jobs", "disown"].into_iter().any(has_word);
    let mut parser = Parser {
        lexer: Lexer::new(script),
        dialect,
        insertions: Vec::new(),
        scope: Scope::Script,
        nesting: 0,
        sets_pipefail: false,
        manages_processes,
        checks_wait: dialect == Dialect::Bash
            && has_word("wait")
            && !manages_processes
            && !["$!", "${!}", "wait -", "wait %"].iter().any(|text| script.contains(text)),
        is_in_substitution: false,
        saves_variables,
        // Another shell that is given a function would lack the prelude.
        shares_functions: ["export -f", "declare -f", "typeset -f"]
            .iter()
            .any(|text| script.contains(text)),
    };
    parser.list()?;
    if parser.lexer.peek().is_some() {
        return None;
    }
    let is_one_command = parser.insertions.iter().filter(|it| it.is_line_check).count() == 1
        && parser.insertions.last().is_some_and(|last| {
            let mut after = Lexer::new(&script[last.at..]);
            last.is_line_check && after.skip_lines().is_some() && after.peek().is_none()
        });
    if is_one_command || !script.trim().contains('\n') {
        parser.remove_line_checks(0);
    }

    // A prefix must come right before its word.
    parser.insertions.sort_by_key(|insertion| (insertion.at, insertion.text == PREFIX));
    let mut checked = String::new();
    let mut copied = 0;
    for Insertion { at, text, .. } in &parser.insertions {
        checked.push_str(&script[copied..*at]);
        checked.push_str(text);
        copied = *at;
    }
    Some(checked + &script[copied..])
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    dialect: Dialect,
    insertions: Vec<Insertion>,
    scope: Scope,
    nesting: u32,
    /// Whether the script has chosen for itself how pipelines fail.
    sets_pipefail: bool,
    shares_functions: bool,
    /// Whether it signals or lists its background commands, and so needs their own process ids.
    manages_processes: bool,
    /// Whether it waits for its background commands all at once.
    checks_wait: bool,
    is_in_substitution: bool,
    /// Whether it is a setup, whose variables must be saved wherever it ends.
    saves_variables: bool,
}

struct Insertion {
    at: usize,
    text: String,
    is_line_check: bool,
}

/// What a failing line ends.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Script,
    Function,
    SubshellOfFunction,
}

/// A command or a pipeline.
struct Command<'a> {
    start: usize,
    end: usize,
    /// Those of a simple command, without its assignments.
    words: Vec<&'a str>,
    status: Status,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Checked,
    /// A line inside it has already been named.
    CheckedQuietly,
    /// It is not a failure, or the lines inside it are checked.
    Unchecked,
}

impl Command<'_> {
    fn name(&self) -> &str {
        self.words.first().copied().unwrap_or_default()
    }

    fn has_option(&self, letters: &[char]) -> bool {
        let is_option = |word: &&str| word.starts_with('-') && !word.starts_with("--");
        self.words.iter().any(|word| is_option(word) && word.contains(letters))
    }

    fn is_grep(&self) -> bool {
        matches!(self.name(), "grep" | "egrep" | "fgrep" | "rg" | "pgrep")
    }

    /// Whether its status answers a question, as in `[ -f x ] && y`.
    fn is_test(&self) -> bool {
        matches!(self.name(), "[" | "[[" | "((" | "test" | "which" | "type" | "hash")
            || (self.name() == "command" && self.has_option(&['v']))
            || self.is_grep()
    }

    fn stops_reading_early(&self) -> bool {
        let mentions = |text| self.words.iter().any(|word| word.contains(text));
        match self.name() {
            "head" => true,
            "sed" => mentions("q"),
            "awk" => mentions("exit"),
            _ => self.is_grep() && self.has_option(&['q', 'm']),
        }
    }
}

impl<'a> Words<'a> for Parser<'a> {
    fn lexer(&mut self) -> &mut Lexer<'a> {
        &mut self.lexer
    }

    fn substitution(&mut self) -> Option<()> {
        let (start, first) = (self.lexer.at, self.insertions.len());
        let outer = self.scope;
        if outer == Scope::Function {
            self.scope = Scope::SubshellOfFunction;
        }
        let was_in_substitution = self.is_in_substitution;
        self.is_in_substitution |= self.lexer.text[..start].ends_with("$(");
        self.list()?;
        self.is_in_substitution = was_in_substitution;
        self.scope = outer;
        if !self.spans_lines(start) {
            self.remove_line_checks(first);
        }
        self.lexer.take(")").then_some(())
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.nesting += 1;
        let result = if self.nesting <= MAX_NESTING { read(self) } else { None };
        self.nesting -= 1;
        result
    }
}

impl<'a> Parser<'a> {
    fn list(&mut self) -> Option<()> {
        self.lexer.skip_lines()?;
        while !self.is_at_list_end() {
            let first = self.insertions.len();
            let (pipelines, has_or) = self.and_or()?;
            let is_background = self.lexer.take("&");
            let separator_end = self.lexer.at;
            let is_separated = is_background || (!self.is_at_list_end() && self.lexer.take(";"));
            self.lexer.skip_blanks();
            let ends_line = self.lexer.peek() == Some(b'\n') || self.is_at_list_end();
            if is_background {
                if self.checks_wait {
                    self.insert(
                        separator_end,
                        " { __stado_started; } 2>/dev/null; ".to_owned(),
                        false,
                    );
                } else if self.manages_processes {
                    // A group around a pipeline would change what `$!` names.
                    self.insertions.truncate(first);
                }
            } else if ends_line {
                self.check_line(&pipelines, has_or);
            } else if !is_separated {
                return None;
            }
            self.lexer.skip_lines()?;
        }
        Some(())
    }

    fn is_at_list_end(&self) -> bool {
        let rest = self.lexer.rest();
        rest.is_empty()
            || [")", ";;", ";&"].iter().any(|end| rest.starts_with(end))
            || LIST_ENDS.iter().any(|end| self.lexer.is_at_keyword(end))
    }

    /// Returns the pipelines, and whether `||` joins any of them.
    fn and_or(&mut self) -> Option<(Vec<Command<'a>>, bool)> {
        let mut pipelines = Vec::new();
        let mut has_or = false;
        loop {
            let first = self.insertions.len();
            pipelines.push(self.pipeline()?);
            if self.lexer.take("||") {
                has_or = true;
                self.remove_line_checks(first);
            } else if !self.lexer.take("&&") {
                return Some((pipelines, has_or));
            }
            self.lexer.skip_lines()?;
        }
    }

    fn check_line(&mut self, pipelines: &[Command], has_or: bool) {
        let (Some(first), Some(last)) = (pipelines.first(), pipelines.last()) else { return };
        let is_jump = matches!(last.name(), "break" | "continue" | "exit" | "return");
        let action = pipelines.iter().position(|it| !it.is_test()).filter(|_| !has_or).unwrap_or(0);
        let is_alone = action + 1 == pipelines.len();
        if is_jump
            || self.reads_pipestatus(last.end)
            || (last.status == Status::Unchecked && (is_alone || has_or))
        {
            return;
        }
        let is_named = self.scope == Scope::Script && !(is_alone && last.status != Status::Checked);
        let description = if is_named { self.describe(first.start) } else { String::new() };
        // `"$_"` is passed on so that the next line still finds it, and `set -x` prints none of this.
        let last_argument = if self.dialect == Dialect::Bash { r#" "$_""# } else { "" };
        let check = if self.scope == Scope::Function {
            format!(
                "; {{ if __stado_stops{last_argument}; then return \"$__stado_status\"; fi; \
                 __stado_restore{last_argument}; }} 2>/dev/null"
            )
        } else {
            let description = quote(&description);
            format!("; {{ __stado_line {description}{last_argument}; }} 9>&2 2>/dev/null")
        };
        if action == 0 {
            self.insert(last.end, check, true);
        } else {
            self.insert(pipelines[action].start, "{ ".to_owned(), true);
            self.insert(last.end, check + "; }", true);
        }
    }

    fn describe(&self, start: usize) -> String {
        let (before, from) = self.lexer.text.split_at(start);
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        let line_end = start + from.find('\n').unwrap_or(from.len());
        let line = self.lexer.text[line_start..line_end].trim();
        let shown: String = line.chars().take(MAX_QUOTED_CHARS).collect();
        let cut = if shown.len() < line.len() { "..." } else { "" };
        format!("line {}: {shown}{cut}", before.matches('\n').count() + 1)
    }

    fn pipeline(&mut self) -> Option<Command<'a>> {
        let outer_start = self.lexer.at;
        let is_negated = self.lexer.take_keyword("!");
        self.lexer.skip_blanks();
        let start = self.lexer.at;
        if self.lexer.take_keyword("time") {
            self.lexer.skip_blanks();
        }
        let mut stages = vec![self.command()?];
        while !self.lexer.rest().starts_with("||") && self.lexer.take("|") {
            self.lexer.take("&");
            self.lexer.skip_lines()?;
            stages.push(self.command()?);
        }
        self.check_pipeline(start, &stages);
        let mut pipeline = stages.pop()?;
        pipeline.start = outer_start;
        if is_negated {
            pipeline.status = Status::Unchecked;
            pipeline.words = vec!["test"];
        } else if !stages.is_empty() {
            pipeline.status = Status::Checked;
        }
        Some(pipeline)
    }

    fn check_pipeline(&mut self, start: usize, stages: &[Command]) {
        let Some((last, before_last @ [_, ..])) = stages.split_last() else { return };
        if self.sets_pipefail || self.reads_pipestatus(last.end) {
            return;
        }
        let kind = |(index, stage): (usize, &Command)| {
            // As in `last=$(ls *.pt 2>/dev/null | tail -1)`, where nothing is an answer.
            let is_lookup = matches!(stage.name(), "ls" | "find")
                || self.lexer.text[stage.start..stage.end].replace(' ', "").contains("2>/dev/null");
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
        self.insert(start, "{ ".to_owned(), false);
        let after = match self.dialect {
            Dialect::Bash => format!(r#"__stado_pipeline {kinds} "${{PIPESTATUS[@]}}""#),
            Dialect::Posix => {
                for (index, (stage, kind)) in before_last.iter().zip(kinds.chars()).enumerate() {
                    self.insert(
                        if index == 0 { start } else { stage.start },
                        "{ ".to_owned(),
                        false,
                    );
                    self.insert(stage.end, format!(" || __stado_stage {start} {kind}; }}"), false);
                }
                format!("__stado_stages {start}")
            }
        };
        self.insert(last.end, format!("; {{ {after}; }} 2>/dev/null; }}"), false);
    }

    /// Leaves the lexer after any blanks that follow.
    fn command(&mut self) -> Option<Command<'a>> {
        let (start, first) = (self.lexer.at, self.insertions.len());
        let mut command = Command { start, end: start, words: Vec::new(), status: Status::Checked };
        if !self.nested(|parser| parser.compound(&mut command))? {
            return self.simple(command);
        }
        // In `for f in *; do [ -f $f ] && x; done`, only the check inside can tell a failure from a no.
        let has_test =
            self.insertions[first..].iter().any(|it| it.is_line_check && it.text == "{ ");
        if !self.spans_lines(start) && !has_test {
            self.remove_line_checks(first);
            if command.words.is_empty() {
                command.status = Status::Checked;
            }
        }
        command.end = self.lexer.at;
        self.lexer.skip_blanks();
        while self.redirection()? {
            // The redirection itself can fail.
            if command.status == Status::Unchecked {
                command.status = Status::Checked;
            }
            command.end = self.lexer.at;
            self.lexer.skip_blanks();
        }
        Some(command)
    }

    /// Returns false if a simple command is next.
    fn compound(&mut self, command: &mut Command<'a>) -> Option<bool> {
        let mut status = Status::Unchecked;
        if self.lexer.rest().starts_with("((") {
            self.arithmetic()?;
            command.words.push("((");
        } else if self.lexer.take("(") {
            self.substitution()?;
            status = Status::CheckedQuietly;
        } else if self.lexer.take_keyword("[[") {
            self.conditional_expression()?;
            command.words.push("[[");
            status = Status::Checked;
        } else if self.lexer.take_keyword("{") {
            self.list_until("}")?;
        } else if self.lexer.take_keyword("if") {
            self.if_clause()?;
        } else if self.lexer.take_keyword("while") || self.lexer.take_keyword("until") {
            self.condition("do")?;
            self.list_until("done")?;
        } else if self.lexer.take_keyword("for") || self.lexer.take_keyword("select") {
            self.for_clause()?;
        } else if self.lexer.take_keyword("case") {
            self.case_clause()?;
        } else if self.lexer.take_keyword("function") {
            self.lexer.skip_blanks();
            self.word()?;
            self.lexer.skip_blanks();
            self.lexer.take("()");
            command.end = self.function_body()?;
            self.lexer.at = command.end;
        } else {
            return (!self.lexer.is_at_keyword("coproc")).then_some(false);
        }
        command.status = status;
        Some(true)
    }

    fn simple(&mut self, mut command: Command<'a>) -> Option<Command<'a>> {
        loop {
            if self.redirection()? {
            } else if self.lexer.is_at_word() {
                let word = self.word()?;
                if !(command.words.is_empty() && word.contains('=')) {
                    command.words.push(word);
                }
            } else if command.words.len() == 1 && self.lexer.take("(") {
                self.lexer.skip_blanks();
                self.lexer.take(")").then_some(())?;
                let end = self.function_body()?;
                return Some(Command {
                    end,
                    words: Vec::new(),
                    status: Status::Unchecked,
                    ..command
                });
            } else {
                break;
            }
            command.end = self.lexer.at;
            self.lexer.skip_blanks();
        }
        match command.name() {
            "set" => self.follow_set(&command),
            "wait"
                if self.checks_wait && &self.lexer.text[command.start..command.end] == "wait" =>
            {
                self.insert(command.start, PREFIX.to_owned(), false);
            }
            name @ ("exit" | "exec")
                if self.saves_variables && (name == "exit" || command.words.len() > 1) =>
            {
                self.insert(command.start, "{ __stado_save_variables; ".to_owned(), false);
                self.insert(command.end, "; }".to_owned(), false);
            }
            "let" => command.status = Status::Unchecked,
            _ => {}
        }
        (command.end > command.start).then_some(command)
    }

    /// `set +e` turns the line checks off, and `set -e` turns them on again.
    fn follow_set(&mut self, command: &Command) {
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
            self.insert(command.start, "{ ".to_owned(), false);
            self.insert(
                command.end,
                format!("; {{ __stado_strict={value}; }} 2>/dev/null; }}"),
                false,
            );
        }
    }

    /// Returns where the body ends.
    fn function_body(&mut self) -> Option<usize> {
        self.lexer.skip_lines()?;
        let first = self.insertions.len();
        let outer = std::mem::replace(&mut self.scope, Scope::Function);
        let body = self.nested(Self::command)?;
        self.scope = outer;
        if self.shares_functions {
            self.insertions.truncate(first);
        }
        Some(body.end)
    }

    fn list_until(&mut self, keyword: &str) -> Option<()> {
        self.list()?;
        self.lexer.take_keyword(keyword).then_some(())
    }

    fn condition(&mut self, keyword: &str) -> Option<()> {
        let first = self.insertions.len();
        self.list_until(keyword)?;
        self.remove_line_checks(first);
        Some(())
    }

    fn if_clause(&mut self) -> Option<()> {
        loop {
            self.condition("then")?;
            self.list()?;
            if !self.lexer.take_keyword("elif") {
                break;
            }
        }
        if self.lexer.take_keyword("else") {
            self.list()?;
        }
        self.lexer.take_keyword("fi").then_some(())
    }

    fn for_clause(&mut self) -> Option<()> {
        self.lexer.skip_blanks();
        if self.lexer.rest().starts_with("((") {
            self.arithmetic()?;
        } else {
            self.word()?;
            self.lexer.skip_lines()?;
            if self.lexer.take_keyword("in") {
                self.lexer.skip_blanks();
                while self.lexer.is_at_word() {
                    self.word()?;
                    self.lexer.skip_blanks();
                }
            }
        }
        self.lexer.skip_blanks();
        self.lexer.take(";");
        self.lexer.skip_lines()?;
        self.lexer.take_keyword("do").then_some(())?;
        self.list_until("done")
    }

    fn case_clause(&mut self) -> Option<()> {
        self.lexer.skip_blanks();
        self.word()?;
        self.lexer.skip_lines()?;
        self.lexer.take_keyword("in").then_some(())?;
        self.lexer.skip_lines()?;
        while !self.lexer.take_keyword("esac") {
            self.lexer.take("(");
            loop {
                self.lexer.skip_blanks();
                self.word()?;
                self.lexer.skip_blanks();
                if !self.lexer.take("|") {
                    break;
                }
            }
            self.lexer.take(")").then_some(())?;
            self.list()?;
            let is_closed = [";;&", ";;", ";&"].iter().any(|end| self.lexer.take(end));
            (is_closed || self.lexer.is_at_keyword("esac")).then_some(())?;
            self.lexer.skip_lines()?;
        }
        Some(())
    }

    fn conditional_expression(&mut self) -> Option<()> {
        while !self.lexer.take_keyword("]]") {
            if self.lexer.is_at_word() {
                self.word()?;
            } else {
                self.word_part(false)?;
            }
        }
        Some(())
    }

    /// Whether the next command looks at `PIPESTATUS`, which any added call would overwrite.
    fn reads_pipestatus(&self, end: usize) -> bool {
        let mut next = Lexer::new(self.lexer.text[end..].trim_start_matches([' ', '\t', ';']));
        next.skip_lines();
        next.rest().lines().next().is_some_and(|line| line.contains("PIPESTATUS"))
    }

    fn spans_lines(&self, start: usize) -> bool {
        self.lexer.text[start..self.lexer.at].contains('\n')
    }

    fn insert(&mut self, at: usize, text: String, is_line_check: bool) {
        self.insertions.push(Insertion { at, text, is_line_check });
    }

    fn remove_line_checks(&mut self, first: usize) {
        let later = self.insertions.split_off(first);
        self.insertions.extend(later.into_iter().filter(|insertion| !insertion.is_line_check));
    }
}
