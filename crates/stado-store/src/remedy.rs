//! What to do about the failures that a pooler or TLS causes between Stado and PostgreSQL.

/// Words in the driver's error, and the remedy. The first that matches counts.
const REMEDIES: [(&str, &str); 7] = [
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

/// The remedy after a semicolon, or nothing.
pub(crate) fn after(error: &sqlx::Error) -> String {
    let message = error.to_string();
    let known = REMEDIES.iter().find(|(words, _)| message.contains(words));
    known.map(|(_, remedy)| format!("; {remedy}")).unwrap_or_default()
}

/// The driver gives this as a failure of the connection, though waiting does not fix it.
pub(crate) fn is_about_certificate(error: &sqlx::Error) -> bool {
    error.to_string().contains(CERTIFICATE)
}
