//! Reads a `.env` file. An error names a line and never quotes it.
//!
//! `$NAME` stands for a variable of an earlier line. Any other `$` is left as it is, so that
//! `PATH=/opt/x:$PATH` extends the job's `PATH` and not the submitter's.

use std::collections::BTreeMap;

use crate::text_file::{LineError, TextFile};

type Variables = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
enum SyntaxError {
    #[error(
        "write NAME=VALUE, with letters, digits and _ in the name, and put a value of several \
         lines in quotes"
    )]
    NotAnAssignment,
    #[error("this is not NAME=VALUE, nor a variable that is set in this shell")]
    Unset,
    #[error("the quote is not closed; add the closing quote")]
    UnclosedQuote,
    #[error("the value starts with a curly quote or a backtick; use \" or '")]
    WrongQuote,
    #[error(
        "text follows the closing quote; check that each quote is closed, and put a value that \
         holds one kind of quote in the other kind"
    )]
    TextAfterQuote,
    #[error("the value ends with a backslash; put it in single quotes, also if it continues")]
    TrailingBackslash,
    #[error(
        "$(...) and ${{NAME:-...}} need a shell; write the value out, or put it in single quotes \
         if it is meant literally"
    )]
    NeedsShell,
}

/// A name that stands alone gets its value from `this_shell`.
pub fn parse(
    file: &TextFile,
    this_shell: impl Fn(&str) -> Option<String>,
) -> Result<Variables, LineError> {
    let mut variables = Variables::new();
    let mut rest = file.text.trim_start();
    while !rest.is_empty() {
        let offset = file.text.len() - rest.len();
        rest = statement(rest, &mut variables, &this_shell)
            .map_err(|error| file.error_at(offset, error))?
            .trim_start();
    }
    Ok(variables)
}

/// Reads the comment or assignment that `text` starts with, and returns what follows it.
fn statement<'a>(
    text: &'a str,
    variables: &mut Variables,
    this_shell: impl Fn(&str) -> Option<String>,
) -> Result<&'a str, SyntaxError> {
    if text.starts_with('#') {
        return Ok(split_line(text).1);
    }
    let text = match text.strip_prefix("export") {
        Some(rest) if rest.starts_with(is_blank) => rest.trim_start_matches(is_blank),
        _ => text,
    };
    let (name, rest) = split_name(text);
    if name.is_empty() || name.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(SyntaxError::NotAnAssignment);
    }
    let Some(rest) = rest.trim_start_matches(is_blank).strip_prefix('=') else {
        let rest = end_of_line(rest).ok_or(SyntaxError::NotAnAssignment)?;
        if !variables.contains_key(name) {
            variables.insert(name.to_owned(), this_shell(name).ok_or(SyntaxError::Unset)?);
        }
        return Ok(rest);
    };
    let (value, rest) = value(rest, variables)?;
    variables.insert(name.to_owned(), value);
    Ok(rest)
}

fn value<'a>(text: &'a str, known: &Variables) -> Result<(String, &'a str), SyntaxError> {
    let mut start = text.trim_start_matches(is_blank).chars();
    let (value, rest) = match start.next() {
        Some('\'') => {
            let (value, rest) =
                start.as_str().split_once('\'').ok_or(SyntaxError::UnclosedQuote)?;
            (value.to_owned(), rest)
        }
        Some('"') => {
            let (value, rest) = expand(start.as_str(), true, known)?;
            (value, rest.strip_prefix('"').ok_or(SyntaxError::UnclosedQuote)?)
        }
        Some('“' | '”' | '‘' | '’' | '„' | '`') => {
            return Err(SyntaxError::WrongQuote);
        }
        _ => return unquoted(text, known),
    };
    Ok((value, end_of_line(rest).ok_or(SyntaxError::TextAfterQuote)?))
}

fn unquoted<'a>(text: &'a str, known: &Variables) -> Result<(String, &'a str), SyntaxError> {
    let (line, rest) = split_line(text);
    let mut before_hashes = line.match_indices('#').map(|(at, _)| &line[..at]);
    let value = before_hashes.find(|it| it.ends_with(is_blank)).unwrap_or(line).trim();
    if value.ends_with('\\') {
        return Err(SyntaxError::TrailingBackslash);
    }
    Ok((expand(value, false, known)?.0, rest))
}

/// Stops at the closing quote if `is_quoted`, and returns the text from there.
fn expand<'a>(
    mut text: &'a str,
    is_quoted: bool,
    known: &Variables,
) -> Result<(String, &'a str), SyntaxError> {
    let mut value = String::new();
    loop {
        let mut chars = text.chars();
        match chars.next() {
            None => return Ok((value, text)),
            Some('"') if is_quoted => return Ok((value, text)),
            Some('\\') if is_quoted => match chars.next() {
                Some('n') => value.push('\n'),
                Some('r') => value.push('\r'),
                Some('t') => value.push('\t'),
                Some('\n') | None => {}
                Some(escaped @ ('"' | '\\' | '$')) => value.push(escaped),
                Some(other) => value.extend(['\\', other]),
            },
            Some('$') => match reference(chars.as_str(), known)? {
                Some((earlier, rest)) => {
                    value.push_str(earlier);
                    chars = rest.chars();
                }
                None => value.push('$'),
            },
            Some(other) => value.push(other),
        }
        text = chars.as_str();
    }
}

/// The earlier value that the text after a `$` names, and what follows that name.
fn reference<'a, 'k>(
    text: &'a str,
    known: &'k Variables,
) -> Result<Option<(&'k str, &'a str)>, SyntaxError> {
    let (name, rest) = match text.strip_prefix('{').map(split_name) {
        Some((name, rest)) => (name, rest.strip_prefix('}').ok_or(SyntaxError::NeedsShell)?),
        None if text.starts_with('(') => return Err(SyntaxError::NeedsShell),
        None => split_name(text),
    };
    Ok(known.get(name).map(|value| (value.as_str(), rest)))
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The next lines, if the rest of this one is blank or a comment.
fn end_of_line(text: &str) -> Option<&str> {
    let (line, rest) = split_line(text);
    (line.trim().is_empty() || line.trim_start().starts_with('#')).then_some(rest)
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() && c != '\n'
}
