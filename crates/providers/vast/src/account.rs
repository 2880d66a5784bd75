//! A hosting account: the calls that need no machine to be chosen.

use std::sync::Arc;

use async_trait::async_trait;
use http::Method;
use serde::de::DeserializeOwned;
use stado_core::client::{Client, Request};
use stado_core::credential::CredentialSource;
use stado_core::guide::{Choice, Choices, Guide};
use stado_core::settings::CommonSettings;
use stado_core::{Descriptor, ErrorKind, Result};
use url::Url;

use crate::descriptor;
use crate::wire::{self, HostApi, Machine, Machines, Outcome};

const BASE_URL: &str = "https://console.vast.ai/api/v0";

pub(crate) struct Account {
    client: Client,
    base: Url,
}

impl Account {
    pub(crate) fn new(
        common: &CommonSettings,
        credentials: Arc<dyn CredentialSource>,
    ) -> Result<Self> {
        let client = Client::new(descriptor(), common, credentials, HostApi)?;
        Ok(Self { client, base: descriptor().url(BASE_URL)? })
    }

    pub(crate) async fn machines(&self) -> Result<Vec<Machine>> {
        let shape = |request: Request| request.query("owner", "me").needing("machine_read");
        Ok(self.read::<Machines>(wire::MACHINES, &["machines"], shape).await?.machines)
    }

    /// Vast.ai's SDK reads without a final slash, and follows a redirect that adds one.
    pub(crate) async fn read<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        path: &[&str],
        shape: impl Fn(Request) -> Request,
    ) -> Result<T> {
        match self.client.json(&shape(Request::get(operation, &self.base, path))).await {
            Err(error) if error.code() == Some(wire::MOVED) => {}
            answer => return answer,
        }
        self.client.json(&shape(self.with_slash(operation, Method::GET, path))).await
    }

    /// A refusal can come as a 200.
    pub(crate) async fn write(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
        body: &serde_json::Value,
    ) -> Result<()> {
        let request = self.with_slash(operation, method, path).json(body).needing("machine_write");
        let outcome: Outcome = self.client.json(&request).await?;
        if outcome.success == Some(true) {
            return Ok(());
        }
        let words = outcome.words().map(|words| format!(": {}", self.client.quote(&words)));
        let problem =
            format!("{operation}: the answer does not confirm it{}", words.unwrap_or_default());
        Err(descriptor().error(ErrorKind::Unexpected, problem))
    }

    fn with_slash(&self, operation: &'static str, method: Method, path: &[&str]) -> Request {
        Request::new(operation, method, &self.base, &[path, &[""]].concat())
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
