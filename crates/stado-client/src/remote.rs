//! The coordinators that `STADO_SERVER` names.

use stado_config::{Environment, public_address};
use stado_protocol::{ApiError, ErrorCode, Token};

use crate::Result;
use crate::transport::Client;

pub(crate) struct RemoteDeployment {
    pub clients: Vec<Client>,
    addresses: Vec<String>,
}

impl RemoteDeployment {
    pub fn from_environment(environment: &Environment) -> Result<Option<Self>> {
        let variable = |name| environment.get(name).map_err(ApiError::misconfigured);
        let Some(urls) = variable("STADO_SERVER")? else { return Ok(None) };
        let address = |typed: &str| {
            let url =
                if typed.contains("://") { typed.to_owned() } else { format!("https://{typed}") };
            public_address(&url)
                .map_err(|fix| ApiError::misconfigured(format!("STADO_SERVER: {fix}")))
        };
        let addresses: Vec<_> = urls
            .split([',', ' '])
            .filter(|url| !url.is_empty())
            .map(address)
            .collect::<Result<_>>()?;
        let token_error =
            |problem: &str| ApiError::new(ErrorCode::Auth, format!("STADO_TOKEN: {problem}"));
        let token = variable("STADO_TOKEN")?.ok_or_else(|| {
            token_error("STADO_SERVER needs it; an admin makes one with `stado token create`")
        })?;
        let token = token.parse::<Token>().map_err(|error| token_error(&error.to_string()))?;
        let clients = addresses.iter().map(|address| Client::over_tls(address, token.clone()));
        Ok(Some(Self { clients: clients.collect::<Result<_>>()?, addresses }))
    }

    pub fn unreachable_error(&self) -> ApiError {
        let problem = format!(
            "no leader answers through {}; check STADO_SERVER, and that one runs there",
            self.addresses.join(" or ")
        );
        ApiError::new(ErrorCode::InfraDown, problem)
    }
}
