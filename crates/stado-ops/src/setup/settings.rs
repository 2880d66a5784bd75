//! Which of a vendor's settings are asked for, what is proposed, and what an answer may be.

use serde_json::Value;
use stado_config::Source;
use stado_core::descriptor::Setting;
use stado_core::guide::{Choice, Choices, Guide};
use stado_core::{ErrorKind, text};
use stado_protocol::ApiError;

use super::Setup;
use crate::Result;

/// The answer that leaves an optional setting unset.
const NONE: &str = "none";

pub struct Question {
    pub setting: &'static Setting,
    /// Such as `lambda.region`.
    pub path: String,
    /// The value from the profile, its environment or an earlier answer.
    pub current: Option<String>,
    /// Whether `current` was given for this setup, so that nobody need be asked.
    pub is_answered: bool,
    /// What the vendor lists, once it has been [queried](Setup::list_choices).
    pub choices: Option<Choices>,
}

impl Question {
    /// The value that an empty answer selects.
    pub fn proposal(&self) -> Option<&str> {
        let first = self.listed().first().filter(|_| self.setting.required);
        let usual = self.setting.proposal.or(first.map(|choice| choice.value.as_str()));
        self.current.as_deref().or(usual)
    }

    pub fn listed(&self) -> &[Choice] {
        self.choices.as_ref().map_or(&[], |choices| &choices.values)
    }

    /// Whether an interactive setup asks for it. Other settings are set only with `--set`.
    pub fn is_worth_asking(&self) -> bool {
        let Setting { required, proposal, ssh_key, .. } = self.setting;
        *required || proposal.is_some() || ssh_key.is_some() || !self.listed().is_empty()
    }

    /// `typed` as the vendor spells it, unless the vendor's complete list lacks it.
    fn spelling<'a>(&'a self, typed: &'a str) -> Result<&'a str> {
        let is_typed = |spelling: &String| spelling.eq_ignore_ascii_case(typed);
        let exact = self.listed().iter().find(|it| it.value == typed);
        let alike =
            || self.listed().iter().find(|it| it.also.iter().chain([&it.value]).any(is_typed));
        if let Some(choice) = exact.or_else(alike) {
            return Ok(&choice.value);
        }
        if !self.choices.as_ref().is_some_and(|choices| choices.is_complete) {
            return Ok(typed);
        }
        let values = Vec::from_iter(self.listed().iter().map(|choice| choice.value.as_str()));
        let path = &self.path;
        let hint = text::suggestion(typed, values.iter().copied());
        let fix = match values.as_slice() {
            [] => "it lists none for this account".to_owned(),
            _ => format!("it has {}", values.join(", ")),
        };
        Err(ApiError::refused(format!("{path}: the vendor does not list `{typed}`{hint}; {fix}")))
    }
}

impl Setup<'_> {
    /// Takes any setting of the vendor's section, by its key or its full path, before it is asked.
    pub fn preset(&mut self, key: &str, value: &str) -> Result<()> {
        let id = self.vendor.id;
        let key = match key.trim().split_once('.') {
            Some((section, key)) if self.operator.registry.canonical(section) == Ok(id) => key,
            Some(_) => {
                let fix = "change others with `stado config set`";
                return Err(ApiError::refused(format!("`{key}` is not a setting of {id}; {fix}")));
            }
            None => key.trim(),
        };
        self.put(&format!("{id}.{key}"), &value.into())
    }

    pub fn question(&self, setting: &'static Setting) -> Question {
        let path = format!("{}.{}", self.vendor.id, setting.key);
        let entry = self.draft.get(&path).filter(|entry| entry.source != Source::Default);
        let is_answered = self.answers.iter().any(|answer| answer.path == path)
            || entry.is_some_and(|entry| entry.source != Source::File);
        let current = entry.and_then(|entry| entry.text());
        Question { setting, path, current, is_answered, choices: None }
    }

    /// Fills in the vendor's list of values. A list that cannot be read gives a warning, unless the
    /// credential was refused.
    pub async fn list_choices(&self, question: &mut Question) -> Result<Option<String>> {
        let Some(guide) = self.guide()? else { return Ok(None) };
        match guide.choices(question.setting.key).await {
            Err(error) if error.kind() == ErrorKind::CredentialRefused => Err(error.into()),
            Err(error) => Ok(Some(format!("{} cannot be listed: {error}", question.path))),
            Ok(choices) => {
                question.choices = choices;
                Ok(None)
            }
        }
    }

    pub fn answer(&mut self, question: &Question, typed: &str) -> Result<()> {
        let typed = typed.trim();
        if typed.eq_ignore_ascii_case(NONE) && !question.setting.required {
            return self.put(&question.path, &Value::Null);
        }
        self.put(&question.path, &question.spelling(typed)?.into())
    }

    pub(super) fn guide(&self) -> Result<Option<Box<dyn Guide>>> {
        let settings =
            self.draft.partial_vendor_settings(self.vendor).map_err(ApiError::misconfigured)?;
        let guide = self.vendor.guide.map(|build| build(&settings, self.credentials.clone()));
        Ok(guide.transpose()?)
    }
}
