//! Why the profile cannot be read or changed. Each message names the setting and the fix.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stado_core::Invalid;
use stado_core::registry::Refusal;
use stado_model::{Service, UrlProblem};

const OFFERS_EXAMPLE: &str =
    r#"[{"instance_type": "gpu_1x_b200", "accelerator": "nvidia-b200-180gb", "vram": "180GB"}]"#;

/// Another library's error. It can be cloned and compared, as the profile that contains it is.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct Cause(Arc<dyn Error + Send + Sync>);

impl Cause {
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(error.into().into())
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

/// A [`Problem`] and where it was found.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ConfigError {
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: Problem },
    #[error("environment variable {name}: {problem}")]
    Variable { name: String, problem: Problem },
    /// A name or value on the command line, or settings that conflict.
    #[error(transparent)]
    Setting(#[from] Problem),
}

/// No variant quotes a URL, since a URL can contain a password.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("{name}: {problem}")]
    In { name: String, problem: Box<Problem> },

    // Files and variables.
    #[error("cannot read it: {0}")]
    Unreadable(Cause),
    #[error("cannot write it: {0}")]
    Unwritable(Cause),
    #[error("it is not {0} text; save it as UTF-8")]
    Encoding(&'static str),
    #[error("it is empty; restore it, or start again with `stado config init`")]
    EmptyFile,
    #[error("{0}; edit it into plain JSON, without comments")]
    NotJson(stado_core::text::JsonError),
    #[error(r#"write one JSON object, such as {{"providers": ["local"]}}"#)]
    NotObject,
    #[error(
        "STADO_CONFIG names this file, which does not exist; correct the variable, or create the \
         file with `stado config init`"
    )]
    MissingFile,
    #[error(
        "it has format version {found}, which a later Stado wrote; upgrade Stado, since this one \
         reads up to version {known}"
    )]
    LaterVersion { found: u32, known: u32 },
    #[error(r#"its format version is not a whole number from 1; edit it to say "version": {0}"#)]
    InvalidVersion(u32),
    #[error("it is not UTF-8 text; set it again or unset it")]
    VariableEncoding,
    #[error("{0} disagrees; unset one")]
    VariableConflict(String),
    #[error("neither it nor HOME is set; set it to a folder")]
    NoHome,
    #[error("cannot make it an owner-only folder: {0}; set STADO_HOME to a folder of your own")]
    HomeNotPrivate(Cause),
    #[error("cannot listen on {}: {cause}; set STADO_HOME to a short path on a local disk", path.display())]
    Socket { path: PathBuf, cause: Cause },

    // Names of settings.
    #[error("`{name}` is not a setting ({hint})")]
    UnknownSetting { name: String, hint: String },
    #[error("`{0}` is the file's format, which Stado sets, and not a setting")]
    VersionAsSetting(String),
    #[error(
        "`{name}` is a credential, and the profile holds none; store it with `stado credentials \
         item put --role {role} --type api-key`"
    )]
    CredentialAsSetting { name: String, role: String },
    #[error("{0}; `stado config unset` removes it")]
    UnknownInFile(Box<Problem>),
    #[error("{path} is set twice, as `{first}` and `{second}`; keep one")]
    SetTwice { path: String, first: String, second: String },
    #[error("{0} has a value in place of settings; remove it with `stado config unset {0}`")]
    NotSection(String),

    // Values.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Provider(#[from] Refusal),
    #[error(transparent)]
    Url(#[from] UrlProblem),
    /// The value has the wrong form. The text describes the right one.
    #[error("write {0}")]
    Expected(&'static str),
    #[error("{0}: give a value, or run `stado config unset {0}`")]
    Blank(String),
    #[error("it contains a line break or a control character; type it again")]
    ControlCharacter,
    #[error("it cannot be zero; write {minimum} or more")]
    Zero { minimum: &'static str },
    #[error("a number such as 24.10 loses digits; write it in quotes")]
    UnquotedDecimal,
    #[error("`{0}` is not a switch; write true or false")]
    NotSwitch(String),
    #[error("`{value}` is not supported{hint}; write {}", choices.join(" or "))]
    NotChoice { value: String, hint: String, choices: &'static [&'static str] },
    #[error("`{0}` is not an IP address and port; write it as 0.0.0.0:8443 or [::]:8443")]
    NotAddress(String),
    #[error("`~` needs HOME to be set; write the whole path")]
    TildeWithoutHome,
    #[error("cannot locate `{path}`: {cause}; write the whole path")]
    RelativePath { path: String, cause: Cause },
    #[error("the path is not UTF-8 text; choose another")]
    PathEncoding,
    #[error("this URL is not supported; write a path on this host")]
    UrlAsPath,
    #[error("plain HTTP is accepted on loopback only; use https")]
    PlainHttp,
    #[error(
        "the profile holds no credential; leave it out of the URL, and store it with `stado \
         credentials item put`"
    )]
    CredentialInUrl,
    #[error(transparent)]
    Deserialize(Cause),

    // Offers.
    #[error("{0}; write it as {OFFERS_EXAMPLE}")]
    OffersNotJson(stado_core::text::JsonError),
    #[error("write a list, such as {OFFERS_EXAMPLE}")]
    OffersNotList,
    #[error("write an object, as in {OFFERS_EXAMPLE}")]
    OfferNotObject,
    #[error("`{name}` is not a field{hint}; the fields are {}", fields.join(", "))]
    UnknownField { name: String, hint: String, fields: &'static [&'static str] },
    #[error("{0} is given twice; keep one")]
    FieldTwice(&'static str),
    #[error("{0} is missing; add it, as in {OFFERS_EXAMPLE}")]
    MissingField(&'static str),
    #[error("vram cannot be zero; write the memory of one GPU")]
    ZeroVram,
    #[error("accelerator: `{0}` names no GPU model; write one such as a10, l40s or h100")]
    UnknownGpu(String),

    // Settings that depend on each other.
    #[error("it names a bucket; set storage.backend to s3, gcs or azure")]
    BucketWithoutBackend,
    #[error(
        "the {} backend needs a bucket; set storage.url to one, such as {}://NAME/stado",
        .0.as_str(), .0.scheme()
    )]
    BackendWithoutBucket(Service),
    #[error("the {} backend takes a {}:// or https:// URL", .0.as_str(), .0.scheme())]
    WrongScheme(Service),
    #[error("it names no bucket; write it as https://host/bucket/folder")]
    NoBucketName,
    #[error(
        "it needs a fixed port in coordinator.listen; set that to the address that the URL leads \
         to, such as 0.0.0.0:8443"
    )]
    NoFixedPort,
    #[error(
        "the skarbiec credential store needs secrets.skarbiec.url (environment override \
         WC_SKARBIEC_URL)"
    )]
    NoSkarbiecUrl,
    #[error(
        "it is a provider's credential or one of Stado's own, which no job may be given; remove \
         it, and store what jobs need under a role of its own"
    )]
    ReservedRole,
    #[error("its role is not in agent.skarbiec.roles; add it there")]
    UnlistedRole,
    #[error(
        "{provider} has dropped out of providers while it has machines; they are still released \
         under the earlier settings and budgets, and nothing new is rented there. Add it again in \
         {}, or run `stado instances release --all --provider {provider}`",
        file.display()
    )]
    Retained { provider: String, file: PathBuf },
    /// A vendor's settings are incomplete or inconsistent.
    #[error(transparent)]
    Vendor(Cause),
}

impl Problem {
    /// Puts the name of a setting, field or list entry before the message.
    pub(crate) fn within(self, name: impl Into<String>) -> Self {
        Self::In { name: name.into(), problem: Box::new(self) }
    }

    pub(crate) fn in_file(self, path: &Path) -> ConfigError {
        ConfigError::File { path: path.to_owned(), problem: self }
    }

    pub(crate) fn in_variable(self, name: &str) -> ConfigError {
        ConfigError::Variable { name: name.to_owned(), problem: self }
    }
}
