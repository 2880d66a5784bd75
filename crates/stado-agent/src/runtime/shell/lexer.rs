//! Reads the words, operators and here-documents of a shell script.
//!
//! `None` means that the text is not valid, or uses syntax that is not known here.

const METACHARACTERS: &[u8] = b" \t\n;&|()<>";
const REDIRECTIONS: [&str; 12] =
    ["<<<", "<<-", "&>>", "<<", "&>", ">>", ">&", "<&", ">|", "<>", "<", ">"];

pub struct Lexer<'a> {
    pub text: &'a str,
    pub offset: usize,
    /// The here-documents whose bodies start after the next line break.
    here_documents: Vec<HereDocument>,
}

struct HereDocument {
    delimiter: String,
    strips_tabs: bool,
}

/// Reads words. It is a trait since a word can contain commands, whose end only the parser can
/// find.
pub trait Words<'a> {
    fn lexer(&mut self) -> &mut Lexer<'a>;

    /// Reads the commands after `$(`, `<(` or `>(`, and the closing parenthesis.
    fn substitution(&mut self) -> Option<()>;

    /// Counts a level of nesting around `read`.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T>;

    fn word(&mut self) -> Option<&'a str> {
        let start = self.lexer().offset;
        while let Some(byte) = self.lexer().peek() {
            let lexer = self.lexer();
            let opens_list =
                lexer.text[start..lexer.offset].ends_with(['=', '?', '*', '+', '@', '!']);
            if lexer.take("<(") || lexer.take(">(") {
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
        let lexer = self.lexer();
        Some(&lexer.text[start..lexer.offset]).filter(|word| !word.is_empty())
    }

    /// Reads one character, quoted string or expansion.
    fn word_part(&mut self, is_quoted: bool) -> Option<()> {
        let lexer = self.lexer();
        if lexer.take("\\") {
            lexer.next_char()
        } else if lexer.take("`") {
            lexer.escaped_until("`")
        } else if lexer.take("$$") {
            Some(())
        } else if lexer.rest().starts_with("$((") {
            lexer.offset += 1;
            self.arithmetic()
        } else if lexer.take("$(") {
            self.nested(Self::substitution)
        } else if lexer.take("${") {
            self.nested(|words| words.parts_until("}", false))
        } else if lexer.take("\"") {
            self.nested(|words| words.parts_until("\"", true))
        } else if !is_quoted && lexer.take("$'") {
            lexer.escaped_until("'")
        } else if !is_quoted && lexer.take("'") {
            lexer.offset += lexer.rest().find('\'')? + 1;
            Some(())
        } else {
            lexer.next_char()
        }
    }

    fn parts_until(&mut self, end: &str, is_quoted: bool) -> Option<()> {
        while !self.lexer().take(end) {
            self.word_part(is_quoted)?;
        }
        Some(())
    }

    /// Reads from `(` to the parenthesis that closes it.
    fn parentheses(&mut self) -> Option<()> {
        let mut depth = 0_u32;
        loop {
            let lexer = self.lexer();
            if lexer.take("(") {
                depth += 1;
            } else if lexer.take(")") {
                depth -= 1;
                if depth == 0 {
                    return Some(());
                }
            } else if lexer.rest().starts_with([' ', '\t', '\n']) {
                lexer.offset += 1;
                lexer.skip_blanks();
            } else {
                self.word_part(false)?;
            }
        }
    }

    fn arithmetic(&mut self) -> Option<()> {
        self.nested(Self::parentheses)?;
        let lexer = self.lexer();
        lexer.text[..lexer.offset].ends_with("))").then_some(())
    }

    /// Reads a redirection and its target, and returns whether there was one.
    fn redirection(&mut self) -> Option<bool> {
        let lexer = self.lexer();
        let after_digits = lexer.rest().trim_start_matches(|c: char| c.is_ascii_digit());
        let is_substitution = after_digits.starts_with("<(") || after_digits.starts_with(">(");
        let operator = REDIRECTIONS.into_iter().find(|it| after_digits.starts_with(it));
        let Some(operator) = operator.filter(|_| !is_substitution) else { return Some(false) };
        lexer.offset = lexer.text.len() - after_digits.len() + operator.len();
        lexer.skip_blanks();
        let target = self.word()?;
        if matches!(operator, "<<" | "<<-") {
            let delimiter = target.replace(['\'', '"', '\\'], "");
            let strips_tabs = operator == "<<-";
            self.lexer().here_documents.push(HereDocument { delimiter, strips_tabs });
        }
        Some(true)
    }
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, here_documents: Vec::new() }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest().bytes().next()
    }

    pub fn take(&mut self, token: &str) -> bool {
        let is_next = self.rest().starts_with(token);
        if is_next {
            self.offset += token.len();
        }
        is_next
    }

    pub fn is_at_keyword(&self, keyword: &str) -> bool {
        let after = self.rest().strip_prefix(keyword);
        after.is_some_and(|rest| rest.bytes().next().is_none_or(|it| METACHARACTERS.contains(&it)))
    }

    pub fn take_keyword(&mut self, keyword: &str) -> bool {
        self.is_at_keyword(keyword) && self.take(keyword)
    }

    pub fn is_at_word(&self) -> bool {
        self.peek().is_some_and(|byte| !METACHARACTERS.contains(&byte))
            || self.rest().starts_with("<(")
            || self.rest().starts_with(">(")
    }

    /// Skips spaces, line continuations and a comment.
    pub fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") || self.take("\\\n") {}
        if self.peek() == Some(b'#') {
            self.offset += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    /// Also skips line breaks, with the here-documents that follow them.
    pub fn skip_lines(&mut self) -> Option<()> {
        self.skip_blanks();
        while self.take("\n") {
            for document in std::mem::take(&mut self.here_documents) {
                self.skip_body(&document)?;
            }
            self.skip_blanks();
        }
        Some(())
    }

    fn skip_body(&mut self, document: &HereDocument) -> Option<()> {
        for line in self.rest().split_inclusive('\n') {
            self.offset += line.len();
            let line = if document.strips_tabs { line.trim_start_matches('\t') } else { line };
            if line.trim_end_matches('\n') == document.delimiter {
                return Some(());
            }
        }
        None
    }

    fn next_char(&mut self) -> Option<()> {
        self.offset += self.rest().chars().next()?.len_utf8();
        Some(())
    }

    fn escaped_until(&mut self, end: &str) -> Option<()> {
        while !self.take(end) {
            self.take("\\");
            self.next_char()?;
        }
        Some(())
    }
}
