//! Getting one answer: from its flag, from the person at the terminal, or by `--yes`.

use anyhow::Result;
use stado_protocol::ApiError;

use crate::failure::refused;
use crate::{input, output};

/// More would scroll the question out of sight.
const MOST_ROWS: usize = 30;

pub struct Asker {
    has_terminal: bool,
    takes_proposals: bool,
}

pub struct Prompt {
    name: String,
    /// How a script answers it, as in "add --total N".
    flag: String,
    about: Option<String>,
    /// Each value with its label.
    rows: Vec<(String, String)>,
    proposal: Option<String>,
}

impl Prompt {
    pub fn new(name: impl ToString, flag: impl ToString) -> Self {
        let (name, flag) = (name.to_string(), flag.to_string());
        Self { name, flag, about: None, rows: Vec::new(), proposal: None }
    }

    pub fn about(self, sentence: impl ToString) -> Self {
        Self { about: Some(sentence.to_string()), ..self }
    }

    pub fn listing(self, rows: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { rows: rows.into_iter().collect(), ..self }
    }

    pub fn proposing(self, value: Option<impl ToString>) -> Self {
        Self { proposal: value.map(|value| value.to_string()), ..self }
    }

    fn introduce(&self) {
        self.about.iter().for_each(|sentence| output::note(format_args!("\n{sentence}")));
        let rows = self.rows.iter().take(MOST_ROWS).zip(1..);
        let rows =
            rows.map(|((value, label), n)| [format!("{n:>4}"), value.clone(), label.clone()]);
        // The first line is the header, which is blank.
        output::table(["", "", ""], rows).lines().skip(1).for_each(output::note);
        if let Some(more @ 1..) = self.rows.len().checked_sub(MOST_ROWS) {
            output::note(format_args!("      and {more} more, which you can type"));
        }
    }

    /// A number picks a row, unless it is a value itself.
    fn meant<'a>(&'a self, typed: &'a str) -> Option<&'a str> {
        if typed.is_empty() {
            return self.proposal.as_deref();
        }
        let row = typed.parse().ok().and_then(|n: usize| self.rows.get(n.checked_sub(1)?));
        let row = row.filter(|_| self.rows.iter().all(|(value, _)| value != typed));
        Some(row.map_or(typed, |(value, _)| value))
    }
}

impl Asker {
    pub fn new(yes: bool) -> Self {
        Self { has_terminal: input::has_terminal(), takes_proposals: yes }
    }

    pub fn has_terminal(&self) -> bool {
        self.has_terminal
    }

    pub fn takes_proposals(&self) -> bool {
        self.takes_proposals
    }

    /// Whether questions that have a proposal are put to somebody.
    pub fn has_person(&self) -> bool {
        self.has_terminal && !self.takes_proposals
    }

    /// A person is asked again after an answer that `accept` refuses. A flag is not.
    pub async fn ask<T>(
        &self,
        prompt: &Prompt,
        given: Option<&str>,
        mut accept: impl FnMut(&str) -> Result<T, ApiError>,
    ) -> Result<T> {
        let Prompt { name, flag, proposal, .. } = prompt;
        if let Some(answer) = given.or(proposal.as_deref().filter(|_| self.takes_proposals)) {
            return Ok(accept(answer)?);
        }
        if !self.has_terminal {
            let or_yes = proposal.as_ref().map(|value| format!(", or --yes to take {value}"));
            let or_yes = or_yes.unwrap_or_default();
            return Err(refused(format!("{name}: there is no terminal to ask on; {flag}{or_yes}")));
        }
        prompt.introduce();
        let shown = proposal.as_ref().map(|value| format!(" [{value}]")).unwrap_or_default();
        loop {
            let typed = input::read_line(&format!("{name}{shown}:")).await;
            let typed = typed.ok_or_else(|| refused("setup was given up, and saved nothing"))?;
            match prompt.meant(typed.trim()).map(&mut accept) {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(problem)) => output::note(problem),
                None => {}
            }
        }
    }

    pub async fn agree(&self, question: &str, flag: &str, usually: bool) -> Result<bool> {
        let prompt =
            Prompt::new(question, flag).proposing(Some(if usually { "yes" } else { "no" }));
        self.ask(&prompt, None, |typed| match &*typed.to_lowercase() {
            "y" | "yes" => Ok(true),
            "n" | "no" => Ok(false),
            _ => Err(ApiError::misconfigured("write yes or no")),
        })
        .await
    }
}
