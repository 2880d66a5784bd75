//! `stado azure`. Every build has its arguments, so that a build without Azure can name the feature
//! to enable.
#![cfg_attr(not(feature = "azure"), allow(dead_code))]

#[cfg(feature = "azure")]
mod browser;
#[cfg(feature = "azure")]
mod deployment;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::context::Context;

#[derive(Subcommand)]
pub enum Command {
    /// Sign in as an operator who may assign roles, and keep the sign-in in the vault
    Login(Login),
    /// Grant the roles and register the resource providers that Stado lacks; safe to repeat
    RepairRbac(RepairRbac),
}

#[derive(Args)]
pub struct Login {
    /// Enter a code on another device, in place of opening a browser on this host
    #[arg(long)]
    device_code: bool,
    /// The tenant's id or domain [default: the stored service principal's, else your own]
    #[arg(long)]
    tenant: Option<String>,
    /// The public application to sign in through [default: that of Microsoft's command line]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
}

#[derive(Args)]
pub struct RepairRbac {
    /// Show the plan, and grant nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// The coordinator's object id [default: the identity that Stado uses on this host]
    #[arg(long, value_name = "OBJECT_ID")]
    principal: Option<String>,
}

impl Command {
    #[cfg(not(feature = "azure"))]
    pub async fn run(self, _: &Context) -> Result<()> {
        Err(stado_core::registry::Refusal::LeftOut("azure".to_owned()).into())
    }

    #[cfg(feature = "azure")]
    pub async fn run(self, context: &Context) -> Result<()> {
        let deployment = deployment::Deployment::open(context)?;
        match self {
            Self::Login(arguments) => deployment.login(arguments).await,
            Self::RepairRbac(arguments) => deployment.repair_rbac(arguments).await,
        }
    }
}
