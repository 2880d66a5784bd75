//! `stado setup`: the questions, in order. What is asked and what is accepted is `stado_ops`'s.

mod asker;
mod credential;
mod settings;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use stado_core::descriptor::Boots;
use stado_core::registry::LOCAL;
use stado_core::{Offer, Stock};
use stado_ops::{Enabled, Operator, Setup};

use self::asker::{Asker, Prompt};
use super::doctor;
use crate::context::Context;
use crate::failure::refused;
use crate::output::{self, counted};

#[derive(Args)]
pub struct Command {
    /// A vendor, such as lambda, or local; asked for if left out
    provider: Option<String>,
    /// Taken only to be refused, since clap's own refusal would print it.
    #[arg(hide = true)]
    misplaced: Vec<String>,
    #[command(flatten)]
    answers: Answers,
    /// Take what is proposed for every question that no flag answers, quota and budget included
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args, Default, PartialEq)]
struct Answers {
    /// Read the key, or the JSON object of the credential's fields, from standard input
    #[arg(long, group = "credential")]
    credential_stdin: bool,
    /// Read it from this file
    #[arg(long, group = "credential", value_name = "FILE")]
    credential_file: Option<PathBuf>,
    /// Store no credential: use the one that the store has, or a cloud host's own identity
    #[arg(long, group = "credential")]
    keep_credential: bool,
    /// The host of the vault server, where credentials.store is skarbiec
    #[arg(long, value_name = "HOST", conflicts_with = "keep_credential")]
    vault_host: Option<String>,
    /// One of the vendor's settings, such as region=us-east-1 (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The public key to give a vendor that wants one, or `new` for one that Stado makes
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<String>,
    /// The accelerator to allow, such as a10
    #[arg(long)]
    accel: Option<String>,
    /// How many such machines may run at once
    #[arg(long, value_name = "N")]
    total: Option<String>,
    /// The most to spend in any 24 hours across all providers, or `none`
    #[arg(long, value_name = "DOLLARS")]
    daily_budget: Option<String>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        // Giving up drops the question that is open, which turns the terminal's echo back on.
        tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => Err(refused("setup was interrupted")),
            code = async { report(context, &self.enable(context).await?).await } => code,
        }
    }

    async fn enable(&self, context: &Context) -> Result<Enabled> {
        if !self.misplaced.is_empty() {
            return Err(refused(
                "setup takes one provider, and never a key on the command line, which other users \
                 can see; give a key with --credential-stdin or --credential-file",
            ));
        }
        let (operator, asker, answers) = (context.operator()?, Asker::new(self.yes), &self.answers);
        let id = self.choose_provider(&operator, &asker).await?;
        if id == LOCAL && *answers != Answers::default() {
            return Err(refused("local has no credential, settings or quota; leave the flags out"));
        } else if id == LOCAL {
            return Ok(operator.enable_local(&context.environment)?);
        }
        let mut setup = operator.setup(id, &context.environment)?;
        let limits = [&answers.accel, &answers.total, &answers.daily_budget];
        if !setup.rents() && limits.iter().any(|flag| flag.is_some()) {
            let flags = "--accel, --total and --daily-budget";
            return Err(refused(format!("Stado rents nothing from {id}; leave out {flags}")));
        }
        settings::preset(&mut setup, answers)?;
        credential::ask(&mut setup, &asker, answers).await?;
        settings::ask(&mut setup, &asker, answers).await?;
        output::note(format_args!("\nChecking with {}...", setup.vendor().title));
        setup.check().await?;
        if setup.rents() {
            ask_quota(&mut setup, &asker, answers).await?;
            ask_budget(&mut setup, &asker, answers).await?;
        }
        Ok(setup.finish().await?)
    }

    async fn choose_provider(&self, operator: &Operator, asker: &Asker) -> Result<&'static str> {
        let vendors = operator.registry.descriptors().filter(|it| it.boots != Boots::Never);
        let rows = vendors.map(|vendor| (vendor.id.to_owned(), vendor.title.to_owned()));
        let prompt = Prompt::new("Provider", "name it, as in `stado setup lambda`")
            .about("Where should jobs run?")
            .listing(rows.chain([(LOCAL.to_owned(), "This host".to_owned())]));
        asker.ask(&prompt, self.provider.as_deref(), |name| operator.may_enable(name)).await
    }
}

async fn ask_quota(setup: &mut Setup<'_>, asker: &Asker, answers: &Answers) -> Result<()> {
    let rentable = setup.rentable();
    let prompt = Prompt::new("Accelerator", "add --accel NAME")
        .about("Nothing is rented without quota. Which machines may be?")
        .listing(rentable.iter().map(|offer| (offer.quota_key().to_owned(), describe(offer))))
        .proposing(rentable.first().map(Offer::quota_key));
    let accel = asker.ask(&prompt, answers.accel.as_deref(), |it| setup.accelerator(it)).await?;

    let declared = setup.declared(&accel).await?;
    let usual = declared.total.unwrap_or_default().max(declared.reserved.saturating_add(1));
    let prompt = Prompt::new("How many at once", "add --total N").proposing(Some(usual));
    asker.ask(&prompt, answers.total.as_deref(), |it| setup.allow(&accel, declared, it)).await
}

async fn ask_budget(setup: &mut Setup<'_>, asker: &Asker, answers: &Answers) -> Result<()> {
    if answers.daily_budget.is_none() && setup.budget().is_some() && !asker.has_person() {
        return Ok(());
    }
    let prompt = Prompt::new("Daily budget", "add --daily-budget DOLLARS")
        .about("The most to spend in any 24 hours, across all providers: dollars, or none.")
        .proposing(Some(setup.proposed_budget()));
    asker.ask(&prompt, answers.daily_budget.as_deref(), |typed| setup.set_budget(typed)).await
}

fn describe(offer: &Offer) -> String {
    let price = match (offer.price, &offer.price_date) {
        (Some(price), None) => format!("{price} an hour"),
        (Some(price), Some(_)) => format!("about {price} an hour"),
        (None, _) => "no known price".to_owned(),
    };
    let gpus = if offer.gpus > 1 { format!(" for {} GPUs", offer.gpus) } else { String::new() };
    let stock = match offer.stock {
        Stock::Available => ", in stock",
        Stock::SoldOut => ", sold out",
        Stock::Unknown => "",
    };
    format!("{price}{gpus}{stock}")
}

async fn report(context: &Context, enabled: &Enabled) -> Result<ExitCode> {
    let mut lines = vec![format!("\n{} is enabled.", enabled.provider)];
    lines.extend(
        enabled.settings.iter().filter_map(|it| Some(format!("  {} = {}", it.path, it.text()?))),
    );
    lines.extend(enabled.quota.iter().map(|quota| {
        format!("  quota: {} with {}", counted(quota.total as usize, "machine"), quota.accel)
    }));
    lines.extend(enabled.notes.iter().cloned());
    output::note(lines.join("\n") + "\n");
    // A context of its own, since this one holds the profile as it was.
    let code = doctor::Command::default().run(&Context::new(context.output)).await?;
    output::note(format_args!("\nNext:\n  {}", enabled.next));
    Ok(code)
}
