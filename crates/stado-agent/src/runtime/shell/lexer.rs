//! A cursor over a shell script, which takes tokens and skips blanks and here-documents.
//!
//! `None` means that the text is not valid, or uses syntax that is not known here.

pub const METACHARACTERS: &[u8] = b" \t\n;&|()<>";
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

    /// Takes a redirection operator, with the descriptor number before it.
    pub fn take_redirection(&mut self) -> Option<&'static str> {
        let rest = self.rest().trim_start_matches(|c: char| c.is_ascii_digit());
        let is_substitution = rest.starts_with("<(") || rest.starts_with(">(");
        let operator =
            REDIRECTIONS.into_iter().find(|it| !is_substitution && rest.starts_with(it))?;
        self.offset = self.text.len() - rest.len() + operator.len();
        Some(operator)
    }

    pub fn expect_here_document(&mut self, delimiter: &str, strips_tabs: bool) {
        let delimiter = delimiter.replace(['\'', '"', '\\'], "");
        self.here_documents.push(HereDocument { delimiter, strips_tabs });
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

    pub fn next_char(&mut self) -> Option<()> {
        self.offset += self.rest().chars().next()?.len_utf8();
        Some(())
    }

    pub fn escaped_until(&mut self, end: &str) -> Option<()> {
        while !self.take(end) {
            self.take("\\");
            self.next_char()?;
        }
        Some(())
    }
}
