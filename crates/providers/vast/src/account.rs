//! The calls of a hosting account that need no machine id.

use stado_core::prelude::*;

use crate::descriptor;
use crate::wire::{self, API, Machine, Outcome};

const BASE_URL: &str = "https://console.vast.ai/api/v0";

#[derive(Debug)]
pub(crate) struct Account {
    client: RestClient,
}

impl Account {
    pub(crate) fn new(common: &CommonSettings, credentials: SharedCredentials) -> Result<Self> {
        Ok(Self { client: RestClient::new(descriptor(), BASE_URL, common, credentials, API)? })
    }

    pub(crate) async fn machines(&self) -> Result<Vec<Machine>> {
        let configure = |request: Request| {
            request.query("owner", "me").needing("machine_read").select("machines")
        };
        self.read(wire::MACHINES, &["machines"], configure).await
    }

    /// Vast.ai's SDK reads without a final slash, and follows a redirect that adds one.
    pub(crate) async fn read<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        path: &[&str],
        configure: impl Fn(Request) -> Request,
    ) -> Result<T> {
        match self.client.json(&configure(self.client.get(operation, path))).await {
            Err(error) if error.code() == Some(wire::MOVED) => {}
            response => return response,
        }
        self.client.json(&configure(self.with_slash(operation, Method::GET, path))).await
    }

    /// Sends a write, and detects the errors that Vast.ai returns under HTTP 200.
    pub(crate) async fn write(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
        body: &Value,
    ) -> Result<()> {
        let request = self.with_slash(operation, method, path).json(body).needing("machine_write");
        let outcome: Outcome = self.client.json(&request).await?;
        if outcome.success == Some(true) {
            return Ok(());
        }
        let summary = outcome.summary().map(|summary| format!(": {}", self.client.quote(&summary)));
        let problem =
            format!("{operation}: the answer does not confirm it{}", summary.unwrap_or_default());
        Err(descriptor().unexpected(problem))
    }

    fn with_slash(&self, operation: &'static str, method: Method, path: &[&str]) -> Request {
        self.client.request(operation, method, &[path, &[""]].concat())
    }
}

#[async_trait]
impl Guide for Account {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        if key != "machine_id" {
            return Ok(None);
        }
        let choice = |machine: &Machine| Choice::new(machine.id().to_string(), machine.label());
        Ok(Some(Choices::all(self.machines().await?.iter().map(choice))))
    }
}
