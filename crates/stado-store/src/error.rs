//! Database errors, with advice for those that a connection pooler or TLS causes.

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {}{}", .0, advice(.0))]
    Database(#[from] sqlx::Error),
    #[error("the database {place} could not be opened: {source}{}", advice(.source))]
    Open { place: String, source: sqlx::Error },
    #[error("{option} in database.url names {path}, which cannot be read: {source}")]
    TlsFile { option: String, path: String, source: std::io::Error },
    #[error("the database contains a record that cannot be read ({0}); restore it from a backup")]
    Damaged(String),
    #[error("the database has format {0}, which a later Stado wrote; upgrade Stado")]
    TooNew(i64),
    #[error("the database has an earlier format; run `stado status`, which brings it up to date")]
    Outdated,
    #[error("another coordinator has taken over this database")]
    LeaseLost,
    #[error(
        "this build has no PostgreSQL; unset database.url, or build with the feature `postgres`"
    )]
    PostgresNotBuilt,
}

impl StoreError {
    /// Whether the database could not be reached or was shutting down, so that a retry may succeed.
    pub fn is_outage(&self) -> bool {
        let (Self::Database(source) | Self::Open { source, .. }) = self else { return false };
        match source {
            _ if is_certificate_error(source) => false,
            sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed => true,
            sqlx::Error::Database(error) => {
                error.code().is_some_and(|code| code.starts_with("57P") || code == "25P03")
            }
            _ => false,
        }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Text in the driver's error, and the advice for it. The first match is used.
const ADVICE: [(&str, &str); 7] = [
    ("extra_float_digits", "set `ignore_startup_parameters = extra_float_digits` in pgbouncer.ini"),
    (
        "prepared statement",
        "set the pooler's `pool_mode = session`, or connect to the server itself",
    ),
    (
        "UnknownIssuer",
        "add `sslrootcert=FILE` to database.url, with the certificate of the server's authority; \
         RDS and Cloud SQL publish theirs",
    ),
    (
        "not valid for name",
        "use the name in the server's certificate, or `sslmode=verify-ca`, which checks only its \
         authority",
    ),
    ("NotValidForName", "use `sslmode=verify-ca`, which checks only the certificate's authority"),
    (
        CERTIFICATE,
        "give the server a current version 3 certificate that an authority has signed, or use \
         `sslmode=require`, which does not check it",
    ),
    (
        "does not support TLS",
        "turn on TLS at the server or pooler, or take `sslmode` out of database.url",
    ),
];

const CERTIFICATE: &str = "invalid peer certificate";

/// The advice with a leading semicolon, or an empty string.
fn advice(error: &sqlx::Error) -> String {
    let message = error.to_string();
    let known = ADVICE.iter().find(|(text, _)| message.contains(text));
    known.map(|(_, advice)| format!("; {advice}")).unwrap_or_default()
}

/// The driver reports this as a connection failure, but waiting does not fix it.
fn is_certificate_error(error: &sqlx::Error) -> bool {
    error.to_string().contains(CERTIFICATE)
}
