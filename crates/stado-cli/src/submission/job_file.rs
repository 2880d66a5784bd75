//! `-f job.toml`. The file is turned into arguments, so that each option is defined once.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, Parser, ValueHint};
use stado_content::TextFile;
use stado_core::text;
use stado_model::Axis;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::cli::{Cli, Command};
use crate::failure::refused;
use crate::input::from_home;
use crate::output;

const COMMAND: &str = "command";
const NOT_KEYS: [&str; 3] = ["file", "help", "json"];
/// The repeated flags whose items have no name. Those of the command line add to the file's.
const UNNAMED_ITEMS: [&str; 2] = ["discard", "env-file"];

type Value<'a> = Spanned<DeValue<'a>>;

/// `cli` with the options of the job file that it names, if it names one.
pub fn apply(cli: Cli) -> Result<Cli> {
    if !matches!(cli.command, Command::Run(_) | Command::Submit(_)) {
        return Ok(cli);
    }
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let mut root = Cli::command();
    let matches = root.try_get_matches_from_mut(&arguments)?;
    let Some((name, given)) = matches.subcommand() else { return Ok(cli) };
    let Some(path) = given.get_one::<PathBuf>("file") else { return Ok(cli) };
    root.build();
    let (Some(run), Some(invoked)) = (root.find_subcommand("run"), root.find_subcommand(name))
    else {
        return Ok(cli);
    };
    let file = TextFile::read(path).map_err(refused)?;
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let Options { flags, command } =
        Reader { file: &file, folder, run, invoked, given }.read().map_err(refused)?;

    if !command.is_empty() && !arguments.iter().any(|argument| argument == "--") {
        arguments.push("--".into());
    }
    arguments.extend(command);
    let after_name = arguments.iter().skip(1).take_while(|argument| *argument != name).count() + 2;
    arguments.splice(after_name..after_name, flags);
    Cli::try_parse_from(arguments).map_err(|error| refused(complaint(&error)))
}

#[derive(Default)]
struct Options {
    flags: Vec<OsString>,
    command: Vec<OsString>,
}

struct Reader<'a> {
    file: &'a TextFile,
    folder: &'a Path,
    /// It has every option, and one file serves both commands.
    run: &'a clap::Command,
    invoked: &'a clap::Command,
    /// The command line.
    given: &'a ArgMatches,
}

impl Reader<'_> {
    fn read(&self) -> Result<Options, String> {
        let file = self.file;
        let table = DeTable::parse(&file.text).map_err(|error| {
            let place = file.place(error.span().unwrap_or_default().start);
            format!("{place}: {}; write TOML, as in gpu = \"a10\"", error.message())
        })?;
        let mut options = Options::default();
        for (key, value) in in_order(table.get_ref()) {
            let added = self.add(key, value, &mut options);
            added.map_err(|problem| format!("{}: {problem}", file.place(value.span().start)))?;
        }
        let has = |id: &str, flag: &str| {
            let is_flag = |it: &OsString| it.to_string_lossy().split('=').next() == Some(flag);
            self.is_given(id) || options.flags.iter().any(is_flag)
        };
        if options.command.is_empty() && !self.is_given(COMMAND) && !has("batch", "--batch") {
            return Err(format!(
                "{} has no command; add command = \"python3 train.py\", or give one after --",
                file.name
            ));
        }
        if !has("workdir", "--workdir") && !has("no_workdir", "--no-workdir") {
            options.flags.push(flag("workdir", self.folder));
        }
        Ok(options)
    }

    fn add(&self, key: &str, value: &Value, options: &mut Options) -> Result<(), String> {
        let (name, arg) = self.option(key)?;
        if !self.invoked.get_arguments().any(|known| known.get_id() == arg.get_id()) {
            output::warn(format!("{}: `{key}` counts only in `stado run`", self.file.name));
            return Ok(());
        }
        if self.is_overridden(arg) {
            return Ok(());
        }
        match (value.get_ref(), arg.get_action()) {
            _ if name == COMMAND => options.command = self.command(value)?,
            (DeValue::Boolean(is_set), ArgAction::SetTrue) => {
                options.flags.extend(is_set.then(|| format!("--{name}").into()));
            }
            (_, ArgAction::SetTrue) => return Err(format!("`{key}` takes true or false")),
            (_, ArgAction::Append) => {
                let given = self.given.get_raw(arg.get_id().as_str()).into_iter().flatten();
                let given: Vec<_> = given.map(|item| item.to_string_lossy()).collect();
                let is_given = |item: &str| {
                    let has_name = |other: &str| other.split('=').next() == item.split('=').next();
                    !UNNAMED_ITEMS.contains(&name) && given.iter().any(|other| has_name(other))
                };
                let items = self.items(name, value)?.into_iter().filter(|item| !is_given(item));
                options.flags.extend(items.map(|item| flag(name, self.anchored(name, item))));
            }
            _ => {
                let text = if name == "gpu" {
                    self.scalars(value)?.join(",")
                } else {
                    self.scalar(value)?
                };
                let is_path = arg.get_value_hint() == ValueHint::AnyPath && text != "-";
                let value = if is_path { self.folder.join(text) } else { text.into() };
                options.flags.push(flag(name, value));
            }
        }
        // Now, so that a complaint has this line to name.
        let start = ["stado", "--file=-"].map(OsString::from);
        let so_far = start.iter().chain(&options.flags).cloned();
        let so_far = so_far.chain(["--".into()]).chain(options.command.iter().cloned());
        let parsed = self.invoked.clone().try_get_matches_from(so_far);
        parsed.map(drop).map_err(|error| complaint(&error))
    }

    /// The path of an input or of an env file counts from the file's folder.
    fn anchored(&self, option: &str, item: String) -> String {
        match item.split_once('=') {
            Some((name, path)) if option == "input" && !path.is_empty() => {
                format!("{name}={}", self.folder.join(from_home(path)).display())
            }
            _ if option == "env-file" && item != "-" => {
                self.folder.join(from_home(&item)).display().to_string()
            }
            _ => item,
        }
    }

    fn option(&self, key: &str) -> Result<(&str, &Arg), String> {
        let options = || {
            let named =
                self.run.get_arguments().map(|arg| (arg.get_long().unwrap_or(COMMAND), arg));
            named.filter(|(name, _)| !NOT_KEYS.contains(name))
        };
        let typed = key.to_lowercase().replace('_', "-");
        options().find(|(name, _)| *name == typed).ok_or_else(|| {
            let nearest = text::suggestion(&typed, options().map(|(name, _)| name));
            format!("`{key}` is not an option{nearest}; the keys are the flags of `stado run`")
        })
    }

    fn is_given(&self, id: &str) -> bool {
        self.given.value_source(id) == Some(ValueSource::CommandLine)
    }

    /// Whether the command line has this option, or one that excludes it. The items of a flag
    /// that can be repeated are overridden one by one instead.
    fn is_overridden(&self, arg: &Arg) -> bool {
        let excludes = |a: &Arg, b: &Arg| {
            self.invoked.get_arg_conflicts_with(a).iter().any(|it| it.get_id() == b.get_id())
        };
        let is_list = matches!(arg.get_action(), ArgAction::Append) && !arg.is_positional();
        let mut given =
            self.invoked.get_arguments().filter(|it| self.is_given(it.get_id().as_str()));
        given.any(|other| {
            (other.get_id() == arg.get_id() && !is_list)
                || excludes(arg, other)
                || excludes(other, arg)
        })
    }

    fn command(&self, value: &Value) -> Result<Vec<OsString>, String> {
        let mut words = self.scalars(value)?;
        // Alone, it would be taken for a shell line.
        if value.get_ref().is_array() && words.len() == 1 {
            words = vec![stado_model::Command::Argv(words).to_string()];
        }
        Ok(words.into_iter().map(OsString::from).collect())
    }

    /// A list gives the values of a repeated flag as they are typed; a table gives them by name.
    fn items(&self, option: &str, value: &Value) -> Result<Vec<String>, String> {
        let DeValue::Table(table) = value.get_ref() else { return self.scalars(value) };
        let item = |(name, value): (&str, &Value)| {
            let text = if option == "grid" && value.get_ref().is_array() {
                let values = self.scalars(value)?;
                values.iter().map(|value| Axis::escape(value)).collect::<Vec<_>>().join(",")
            } else {
                self.scalar(value).map_err(|problem| format!("`{name}`: {problem}"))?
            };
            Ok(format!("{name}={text}"))
        };
        in_order(table).map(item).collect()
    }

    fn scalars(&self, value: &Value) -> Result<Vec<String>, String> {
        match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| self.scalar(item)).collect(),
            _ => Ok(vec![self.scalar(value)?]),
        }
    }

    /// A number keeps its spelling, so that `1e-3` and `12.10` reach the job as written.
    fn scalar(&self, value: &Value) -> Result<String, String> {
        match value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Array(_) | DeValue::Table(_) => {
                Err("one value is expected here, not a list or a table".to_owned())
            }
            _ => Ok(self.file.text.get(value.span()).unwrap_or_default().replace('_', "")),
        }
    }
}

fn in_order<'a>(table: &'a DeTable) -> impl Iterator<Item = (&'a str, &'a Value<'a>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries.into_iter().map(|(key, value)| (&**key.get_ref(), value))
}

/// In one argument, so that a value may start with a dash.
fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(value.into());
    flag
}

/// Without the usage, which is that of the command line.
fn complaint(error: &clap::Error) -> String {
    let message = error.to_string();
    let message = message.trim_start_matches("error: ");
    message.split("\n\n").next().unwrap_or_default().trim_end().to_owned()
}
