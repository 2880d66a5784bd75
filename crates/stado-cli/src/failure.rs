//! Reports a failure as a message or a JSON error, and chooses the exit code.

use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use stado_client::results::FetchError;
use stado_config::ConfigError;
use stado_core::registry::Refusal;
use stado_protocol::{ApiError, ErrorCode};
use stado_vault::VaultError;

use crate::output;

const EXIT_FAILED: u8 = 1;
const EXIT_USAGE: u8 = 2;
const EXIT_TRY_AGAIN: u8 = 69;

pub fn refused(message: impl ToString) -> anyhow::Error {
    ApiError::new(ErrorCode::Refused, message).into()
}

/// Ends a command that has already printed its result with a non-zero exit code.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
struct Exit(u8);

pub fn exit_with(code: u8) -> anyhow::Result<()> {
    if code == 0 { Ok(()) } else { Err(Exit(code).into()) }
}

/// Ends a command whose printed report already includes `error`.
pub fn exit_after(error: Option<ApiError>) -> anyhow::Result<()> {
    exit_with(error.as_ref().map_or(0, exit_code))
}

pub fn report(error: &anyhow::Error, json: bool) -> ExitCode {
    if let Some(Exit(code)) = error.downcast_ref() {
        return (*code).into();
    }
    let envelope = classify(error);
    show(&envelope, json);
    exit_code(&envelope).into()
}

fn exit_code(error: &ApiError) -> u8 {
    if error.retryable { EXIT_TRY_AGAIN } else { EXIT_FAILED }
}

/// Reports what clap returned in place of a command, which may be the help or the version.
pub fn report_usage(mut error: clap::Error, arguments: impl Iterator<Item = OsString>) -> ExitCode {
    if lacks_separator(&error) {
        let tip = vec!["put `--` before the command".into()];
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tip));
    }
    // What follows `--` belongs to a job.
    let json = arguments.take_while(|argument| argument != "--").any(|a| a == "--json");
    if json && error.use_stderr() {
        let message = error.to_string();
        let message = message.trim_start_matches("error: ").trim_end();
        show(&ApiError::new(ErrorCode::Refused, message), json);
    } else {
        let _ = error.print();
    }
    if error.use_stderr() { EXIT_USAGE.into() } else { ExitCode::SUCCESS }
}

/// Whether a bare word was given to one of the commands that take a job's command after `--`.
fn lacks_separator(error: &clap::Error) -> bool {
    let detail = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    error.kind() == ErrorKind::UnknownArgument
        && !detail(ContextKind::InvalidArg).starts_with('-')
        && detail(ContextKind::Usage).contains("-- <COMMAND>")
}

fn show(envelope: &ApiError, json: bool) {
    if !json || output::report(json, envelope, String::new).is_err() {
        output::note(format_args!("error: {envelope}"));
    }
}

/// The codes come from the outermost error of a known type, and the message from the whole chain.
fn classify(error: &anyhow::Error) -> ApiError {
    let known = error.chain().find_map(envelope_of);
    let known = known.unwrap_or_else(|| ApiError::new(ErrorCode::Unknown, ""));
    ApiError { message: format!("{error:#}"), ..known }
}

fn envelope_of(error: &(dyn Error + 'static)) -> Option<ApiError> {
    (error.downcast_ref::<ApiError>().cloned())
        .or_else(|| error.downcast_ref::<FetchError>()?.api_error())
        .or_else(|| error.downcast_ref::<Refusal>().cloned().map(ApiError::from))
        .or_else(|| error.downcast_ref::<stado_core::Error>().cloned().map(ApiError::from))
        .or_else(|| error.downcast_ref::<ConfigError>().map(ApiError::misconfigured))
        .or_else(|| error.downcast_ref::<VaultError>().cloned().map(ApiError::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapped_retryable_error_keeps_its_code_and_exits_69() {
        let classify = |error: &anyhow::Error| (classify(error), exit_code(&classify(error)));
        let error = anyhow::Error::new(ApiError::new(ErrorCode::Timeout, "no answer"));
        let expected = ApiError::new(ErrorCode::Timeout, "cannot list: no answer");
        assert_eq!(classify(&error.context("cannot list")), (expected, 69));
        let unknown = ApiError::new(ErrorCode::Unknown, "odd");
        assert_eq!(classify(&anyhow::anyhow!("odd")), (unknown, 1));
    }
}
