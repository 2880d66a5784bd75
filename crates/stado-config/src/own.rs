//! Stado's own settings.

use crate::kind::Kind;

/// Path, kind, default and meaning.
pub(crate) type Row = (&'static str, Kind, Option<&'static str>, &'static str);

pub(crate) const OWN: &[Row] = &[
    ("providers", Kind::Providers, Some(""), "The enabled providers, in order of preference."),
    (
        "providers_disabled",
        Kind::Providers,
        Some(""),
        "Providers that are never called, even to release a machine, whatever `providers` says.",
    ),
    (
        "local.this_host",
        Kind::Switch,
        Some("true"),
        "Whether the coordinator's own host runs jobs when `local` is enabled.",
    ),
    (
        "database.url",
        Kind::DatabaseUrl,
        None,
        "A PostgreSQL database, which coordinators can share; unset, SQLite in `STADO_HOME`.",
    ),
    (
        "storage.backend",
        Kind::Choice(&["local", "s3", "gcs", "azure"]),
        Some("local"),
        "The object store for working folders, logs, outputs and the quota overlay.",
    ),
    (
        "storage.url",
        Kind::StorageUrl,
        Some("store"),
        "The object store's folder, by default inside `STADO_HOME`, or its bucket.",
    ),
    ("storage.region", Kind::Text, Some("us-east-1"), "The region of an S3 bucket."),
    ("storage.max_log", Kind::Size, Some("10GB"), "Where one attempt's log is cut off."),
    (
        "storage.max_outputs",
        Kind::Size,
        Some("100GB"),
        "The largest outputs, and the largest checkpoint, that one attempt may store, compressed.",
    ),
    (
        "retention.logs",
        Kind::PositiveDuration,
        None,
        "How long logs are kept after their batch has ended; unset, for ever.",
    ),
    (
        "retention.outputs",
        Kind::PositiveDuration,
        None,
        "How long outputs and checkpoints are kept after their batch has ended; unset, for ever.",
    ),
    (
        "retention.inputs",
        Kind::PositiveDuration,
        Some("30d"),
        "How long working folders and inputs that no unfinished batch needs are kept after they \
         were last submitted.",
    ),
    (
        "credentials.store",
        Kind::Choice(&["builtin", "skarbiec", "env"]),
        Some("builtin"),
        "Where vendors' credentials are read from, with no fallback to another store.",
    ),
    (
        "secrets.skarbiec.url",
        Kind::Endpoint,
        None,
        "The Skarbiec server: a scheme, host and port; plain HTTP on loopback only.",
    ),
    (
        "secrets.skarbiec.consumer",
        Kind::Text,
        Some("stado-control-plane"),
        "The consumer that Stado's Skarbiec grant was issued to.",
    ),
    (
        "secrets.skarbiec.token_file",
        Kind::Path,
        Some("control-plane-skarbiec-token"),
        "The owner-only file with that grant's token; the default is inside `STADO_HOME`.",
    ),
    (
        "secrets.skarbiec.command",
        Kind::Text,
        Some("skarbiec"),
        "The shell words that run Skarbiec's program on the vault host, for `credentials item put`.",
    ),
    (
        "agent.skarbiec.roles",
        Kind::Additions,
        Some(""),
        "The roles, in any store, that jobs may take secrets from; never a provider's.",
    ),
    (
        "agent.skarbiec.secret_fields",
        Kind::Additions,
        Some(""),
        "The `role#field` entries of those roles that `--secret` may name.",
    ),
    (
        "coordinator.listen",
        Kind::Address,
        Some("127.0.0.1:0"),
        "Where the coordinator listens for machines and remote clients; with port 0, nowhere.",
    ),
    (
        "coordinator.public_url",
        Kind::PublicUrl,
        None,
        "Where rented machines and a standby reach the coordinator, which needs a fixed port in \
         `coordinator.listen`.",
    ),
    (
        "coordinator.tick",
        Kind::PositiveDuration,
        Some("15s"),
        "How often the coordinator rereads the profile and lists each vendor's machines.",
    ),
    (
        "coordinator.keep_awake",
        Kind::Switch,
        Some("true"),
        "Whether a background coordinator keeps the computer from idle sleep while it holds machines.",
    ),
    (
        "coordinator.log_format",
        Kind::Choice(&["text", "json"]),
        Some("text"),
        "How the coordinator writes its log; `json` is an object a line.",
    ),
    (
        "webhook.url",
        Kind::WebhookUrl,
        None,
        "Is sent a JSON object when a batch ends, a budget is reached or a release is stuck.",
    ),
    (
        "webhook.stuck_after",
        Kind::PositiveDuration,
        Some("10m"),
        "How long a release may go unconfirmed before it counts as stuck.",
    ),
    (
        "scheduler.placement",
        Kind::Choice(&["ladder", "cheapest"]),
        Some("ladder"),
        "How the machine to rent is chosen, for a job without `--placement`.",
    ),
    (
        "budget.hourly",
        Kind::Dollars,
        None,
        "The most that the machines held at one time may cost an hour, across all providers.",
    ),
    (
        "budget.daily",
        Kind::Dollars,
        None,
        "The most that may be spent in any 24 hours, across all providers.",
    ),
    (
        "budget.monthly",
        Kind::Dollars,
        None,
        "The most that may be spent in a calendar month (UTC), across all providers.",
    ),
    (
        "budget.wind_down",
        Kind::Duration,
        Some("2m"),
        "How long before a budget ends its machines are stopped: half for jobs to save what they \
         have, and half for the release.",
    ),
    (
        "machines.idle_timeout",
        Kind::Duration,
        Some("2m"),
        "How long a rented machine is kept without a job.",
    ),
    (
        "machines.launch_grace",
        Kind::Duration,
        Some("5m"),
        "How long to look for a machine whose launch got no answer, before renting another.",
    ),
    (
        "machines.boot_timeout",
        Kind::PositiveDuration,
        None,
        "How long a machine may take from launch to its agent's greeting; unset, each vendor's \
         own applies.",
    ),
    (
        "machines.agent_timeout",
        Kind::PositiveDuration,
        Some("5m"),
        "How long a rented machine's agent may be silent, while its vendor answers, before the \
         machine is released.",
    ),
    (
        "machines.abandon_after",
        Kind::Duration,
        Some("1h"),
        "How long a machine is kept while it and the coordinator cannot reach each other.",
    ),
    (
        "machines.max_lifetime",
        Kind::PositiveDuration,
        Some("7d"),
        "The longest that a machine is rented for. Unless you set it, a machine stays longer for a \
         running job that has saved no checkpoint.",
    ),
    (
        "fleet.instance_prefix",
        Kind::Prefix,
        Some("wisent-agent"),
        "The start of every rented machine's name; machines without it are left alone.",
    ),
    (
        "deployment.id",
        Kind::Mark,
        None,
        "The mark that ends this deployment's machine names, read when the database is made; \
         unset, one is drawn at random.",
    ),
    (
        "agent.binary",
        Kind::Path,
        None,
        "The Linux build of `stado-agent` or `stado` that machines download; unset, the `stado-agent` \
         beside the coordinator's program, or on macOS `stado-linux`.",
    ),
];

/// Variables that override a setting besides the `STADO_` one.
pub(crate) const WC_VARIABLES: &[(&str, &str)] = &[
    ("providers", "WC_PROVIDERS"),
    ("providers_disabled", "WC_DISABLED_PROVIDERS"),
    ("storage.backend", "WC_STORAGE_BACKEND"),
    ("secrets.skarbiec.url", "WC_SKARBIEC_URL"),
    ("secrets.skarbiec.consumer", "WC_SKARBIEC_CONSUMER"),
    ("secrets.skarbiec.token_file", "WC_SKARBIEC_TOKEN_FILE"),
    ("agent.skarbiec.roles", "WC_AGENT_SKARBIEC_ROLES"),
    ("agent.skarbiec.secret_fields", "WC_AGENT_SKARBIEC_SECRET_FIELDS"),
];
