//! The grammar of a shell script. It builds no tree, and reports each construct to [`Checks`].
//!
//! `None` means that the text is not valid, or uses syntax that is not known here.

use super::checks::Checks;
use super::command::{Command, Status};
use super::lexer::{Lexer, METACHARACTERS};

const MAX_NESTING: u32 = 64;
const LIST_ENDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];

pub fn parse<'a>(script: &'a str, checks: Checks<'a>) -> Option<Checks<'a>> {
    let mut parser = Parser { lexer: Lexer::new(script), checks, nesting: 0 };
    parser.list()?;
    parser.lexer.peek().is_none().then_some(parser.checks)
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    checks: Checks<'a>,
    nesting: u32,
}

impl<'a> Parser<'a> {
    /// Reads the commands after `$(`, `<(` or `>(`, and the closing parenthesis.
    fn substitution(&mut self) -> Option<()> {
        let mark = self.checks.enter_subshell(self.lexer.offset);
        self.list()?;
        self.checks.leave_subshell(mark, self.lexer.offset);
        self.lexer.take(")").then_some(())
    }

    /// Counts a level of nesting around `read`.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.nesting += 1;
        let result = if self.nesting <= MAX_NESTING { read(self) } else { None };
        self.nesting -= 1;
        result
    }

    fn list(&mut self) -> Option<()> {
        self.lexer.skip_lines()?;
        while !self.is_at_list_end() {
            let mark = self.checks.mark();
            let (pipelines, has_or) = self.and_or()?;
            let is_background = self.lexer.take("&");
            let separator_end = self.lexer.offset;
            let is_separated = is_background || (!self.is_at_list_end() && self.lexer.take(";"));
            self.lexer.skip_blanks();
            let ends_line = self.lexer.peek() == Some(b'\n') || self.is_at_list_end();
            if is_background {
                self.checks.background_command(mark, separator_end);
            } else if ends_line {
                self.checks.line(&pipelines, has_or);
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
            let mark = self.checks.mark();
            pipelines.push(self.pipeline()?);
            if self.lexer.take("||") {
                has_or = true;
                self.checks.condition(mark);
            } else if !self.lexer.take("&&") {
                return Some((pipelines, has_or));
            }
            self.lexer.skip_lines()?;
        }
    }

    fn pipeline(&mut self) -> Option<Command<'a>> {
        let outer_start = self.lexer.offset;
        let is_negated = self.lexer.take_keyword("!");
        self.lexer.skip_blanks();
        let start = self.lexer.offset;
        if self.lexer.take_keyword("time") {
            self.lexer.skip_blanks();
        }
        let mut stages = vec![self.command()?];
        while !self.lexer.rest().starts_with("||") && self.lexer.take("|") {
            self.lexer.take("&");
            self.lexer.skip_lines()?;
            stages.push(self.command()?);
        }
        self.checks.pipeline(start, &stages);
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

    /// Leaves the lexer after any blanks that follow.
    fn command(&mut self) -> Option<Command<'a>> {
        let start = self.lexer.offset;
        let mark = self.checks.mark();
        let mut command = Command { start, end: start, words: Vec::new(), status: Status::Checked };
        if !self.nested(|parser| parser.compound(&mut command))? {
            return self.simple(command);
        }
        command.end = self.lexer.offset;
        self.checks.compound_command(mark, &mut command);
        self.lexer.skip_blanks();
        while self.redirection()? {
            // The redirection itself can fail.
            if command.status == Status::Unchecked {
                command.status = Status::Checked;
            }
            command.end = self.lexer.offset;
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
            self.lexer.offset = command.end;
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
                command.words.clear();
                return Some(Command { end, status: Status::Unchecked, ..command });
            } else {
                break;
            }
            command.end = self.lexer.offset;
            self.lexer.skip_blanks();
        }
        self.checks.simple_command(&mut command);
        (command.end > command.start).then_some(command)
    }

    /// Returns where the body ends.
    fn function_body(&mut self) -> Option<usize> {
        self.lexer.skip_lines()?;
        let mark = self.checks.enter_function();
        let body = self.nested(Self::command)?;
        self.checks.leave_function(mark);
        Some(body.end)
    }

    fn list_until(&mut self, keyword: &str) -> Option<()> {
        self.list()?;
        self.lexer.take_keyword(keyword).then_some(())
    }

    fn condition(&mut self, keyword: &str) -> Option<()> {
        let mark = self.checks.mark();
        self.list_until(keyword)?;
        self.checks.condition(mark);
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

    fn word(&mut self) -> Option<&'a str> {
        let start = self.lexer.offset;
        while let Some(byte) = self.lexer.peek() {
            let opens_list =
                self.lexer.text[start..self.lexer.offset].ends_with(['=', '?', '*', '+', '@', '!']);
            if self.lexer.take("<(") || self.lexer.take(">(") {
                self.nested(Self::substitution)?;
            } else if byte == b'(' && opens_list {
                // An array, or an extended glob.
                self.parentheses()?;
            } else if METACHARACTERS.contains(&byte) {
                break;
            } else {
                self.word_part(false)?;
            }
        }
        Some(&self.lexer.text[start..self.lexer.offset]).filter(|word| !word.is_empty())
    }

    /// Reads one character, quoted string or expansion.
    fn word_part(&mut self, is_quoted: bool) -> Option<()> {
        if self.lexer.take("\\") {
            self.lexer.next_char()
        } else if self.lexer.take("`") {
            self.lexer.escaped_until("`")
        } else if self.lexer.take("$$") {
            Some(())
        } else if self.lexer.rest().starts_with("$((") {
            self.lexer.offset += 1;
            self.arithmetic()
        } else if self.lexer.take("$(") {
            self.nested(Self::substitution)
        } else if self.lexer.take("${") {
            self.nested(|parser| parser.parts_until("}", false))
        } else if self.lexer.take("\"") {
            self.nested(|parser| parser.parts_until("\"", true))
        } else if !is_quoted && self.lexer.take("$'") {
            self.lexer.escaped_until("'")
        } else if !is_quoted && self.lexer.take("'") {
            self.lexer.offset += self.lexer.rest().find('\'')? + 1;
            Some(())
        } else {
            self.lexer.next_char()
        }
    }

    fn parts_until(&mut self, end: &str, is_quoted: bool) -> Option<()> {
        while !self.lexer.take(end) {
            self.word_part(is_quoted)?;
        }
        Some(())
    }

    /// Reads from `(` to the parenthesis that closes it.
    fn parentheses(&mut self) -> Option<()> {
        let mut depth = 0_u32;
        loop {
            if self.lexer.take("(") {
                depth += 1;
            } else if self.lexer.take(")") {
                depth -= 1;
                if depth == 0 {
                    return Some(());
                }
            } else if self.lexer.rest().starts_with([' ', '\t', '\n']) {
                self.lexer.offset += 1;
                self.lexer.skip_blanks();
            } else {
                self.word_part(false)?;
            }
        }
    }

    fn arithmetic(&mut self) -> Option<()> {
        self.nested(Self::parentheses)?;
        self.lexer.text[..self.lexer.offset].ends_with("))").then_some(())
    }

    /// Reads a redirection and its target, and returns whether there was one.
    fn redirection(&mut self) -> Option<bool> {
        let Some(operator) = self.lexer.take_redirection() else { return Some(false) };
        self.lexer.skip_blanks();
        let target = self.word()?;
        if matches!(operator, "<<" | "<<-") {
            self.lexer.expect_here_document(target, operator == "<<-");
        }
        Some(true)
    }
}
