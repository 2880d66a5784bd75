//! `stado token`: manages the tokens that give access from other hosts.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use stado_client::{Session, routes};
use stado_core::Money;
use stado_model::{Change, Role};
use stado_protocol::{Token, TokenBudget, TokenRequest, user_name};

use crate::arguments;
use crate::context::Context;
use crate::output::{self, dollars};

#[derive(Subcommand)]
pub enum Command {
    /// Create a token and print it once; only its hash is stored
    Create {
        /// The token's user. A name keeps its jobs and its spend when its token is replaced
        name: String,
        /// read sees everything; submit also runs jobs and changes its own; admin changes all
        #[arg(long, value_name = "read|submit|admin", default_value = "submit")]
        role: Role,
        /// The most that its machines may cost in any 24 hours
        #[arg(long, value_name = "DOLLARS")]
        daily_budget: Option<Money>,
    },
    /// List who has a token, or had one
    Ls,
    /// Change a token's daily budget
    Budget {
        /// The token's user
        name: String,
        /// The most that its machines may cost in any 24 hours
        #[arg(value_name = "DOLLARS|none", value_parser = arguments::budget)]
        daily: Change<Money>,
    },
    /// Revoke a token immediately; its jobs continue, within its budget
    Revoke {
        /// The token's user
        name: String,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        match self {
            Self::Create { name, role, daily_budget } => {
                let name = user_name(&name)?;
                let secret = stado_protocol::random_key()?;
                let request =
                    TokenRequest { role, daily_budget, digest: Token::digest_of(&secret) };
                let created = session.call(routes::CREATE_TOKEN.at(&name), &request).await?;
                let token = Token { pin: created.pin, secret }.to_string();
                output::note(format!("This is not shown again. {}", usage(context, &name)));
                context.report(&json!({"name": name, "role": role, "token": token}), || token)
            }
            Self::Ls => list(context, &session).await,
            Self::Budget { name, daily } => {
                let name = user_name(&name)?;
                let daily = if let Change::Set(limit) = daily { Some(limit) } else { None };
                let budget = TokenBudget { daily_budget: daily };
                session.call(routes::SET_TOKEN_BUDGET.at(&name), &budget).await?;
                let usd = daily.map(Money::as_dollars);
                context.report(&json!({"name": name, "daily_budget_usd": usd}), || match daily {
                    Some(limit) => format!("{name} may spend {limit} in any 24 hours."),
                    None => format!("{name} has no daily budget."),
                })
            }
            Self::Revoke { name } => {
                let name = user_name(&name)?;
                session.call(routes::REVOKE_TOKEN.at(&name), &()).await?;
                let text = format!(
                    "Revoked the token of {name}. Their jobs continue until `stado cancel`."
                );
                context.report(&json!({"name": name, "revoked": true}), || text)
            }
        }
    }
}

fn usage(context: &Context, name: &str) -> String {
    let own = context.profile().ok().filter(|_| !context.is_remote()).map(|it| &it.coordinator);
    let server = match own {
        Some(own) if own.listen.port() == 0 => {
            return "It cannot be used until coordinator.listen has a fixed port.".to_owned();
        }
        Some(own) => own.public_address.as_ref().map(|address| format!("https://{address}")),
        None => None,
    };
    let server = server.as_deref().unwrap_or("the coordinator's address");
    format!("{name} sets STADO_TOKEN to it, and STADO_SERVER to {server}.")
}

async fn list(context: &Context, session: &Session) -> Result<()> {
    let tokens = session.call(routes::TOKENS, &()).await?.tokens;
    context.report(&json!({"tokens": tokens}), || {
        if tokens.is_empty() {
            return "Nobody has a token. Make one with `stado token create NAME`.".to_owned();
        }
        let rows = tokens.iter().map(|token| {
            [
                token.name.clone(),
                token.role.as_str().to_owned(),
                dollars(token.daily_budget_usd),
                token.created_at.strftime("%F").to_string(),
                output::or_dash(token.revoked_at.map(|at| at.strftime("%F").to_string())),
            ]
        });
        output::table(["NAME", "ROLE", "DAILY BUDGET", "CREATED", "REVOKED"], rows)
    })
}
