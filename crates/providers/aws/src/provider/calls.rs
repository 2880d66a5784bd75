//! AWS's two protocols: EC2 takes forms and returns XML, and the other services use JSON. EC2
//! sends an unset value as an empty element, so its fields are read as text.

use stado_core::prelude::*;

use crate::{Aws, descriptor};

/// One action of an AWS API.
pub(crate) struct Action {
    /// The action's name in messages.
    pub(crate) title: &'static str,
    /// `<service>:<action>`, which also names the call on the wire.
    permission: &'static str,
}

impl Action {
    pub(crate) const fn new(title: &'static str, permission: &'static str) -> Self {
        Self { title, permission }
    }

    fn name(&self) -> &'static str {
        self.permission.rsplit(':').next().unwrap_or_default()
    }

    fn post(&self, host: &str, region: &str) -> Result<Request> {
        let region = descriptor().host_label("region", region)?;
        let base = descriptor().url(&format!("https://{host}.{region}.amazonaws.com"))?;
        Ok(Request::new(self.title, Method::POST, &base, &[]).needing(self.permission))
    }

    pub(crate) fn ec2(&self, region: &str, form: &Form) -> Result<Request> {
        let form = form.clone().with("Action", self.name()).with("Version", "2016-11-15");
        Ok(self.post("ec2", region)?.form(&form.fields))
    }

    /// A call to one of the three services that use JSON.
    pub(crate) fn json(&self, region: &str, body: &Value) -> Result<Request> {
        let (host, target) = match self.permission.split(':').next() {
            Some("ssm") => ("ssm", "AmazonSSM"),
            Some("pricing") => ("api.pricing", "AWSPriceListService"),
            _ => ("servicequotas", "ServiceQuotasV20190624"),
        };
        self.post(host, region)?
            .with_body("application/x-amz-json-1.1", body.to_string())
            .with_header(descriptor(), "x-amz-target", &format!("{target}.{}", self.name()))
    }
}

/// The parameters of an EC2 call.
#[derive(Clone, Default)]
pub(crate) struct Form {
    fields: Vec<(String, String)>,
    filters: usize,
}

impl Form {
    pub(crate) fn new(key: &str, value: impl ToString) -> Self {
        Self::default().with(key, value)
    }

    pub(crate) fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.fields.push((key.to_owned(), value.to_string()));
        self
    }

    pub(crate) fn list(self, key: &str, values: impl IntoIterator<Item: ToString>) -> Self {
        (1..).zip(values).fold(self, |form, (n, value)| form.with(&format!("{key}.{n}"), value))
    }

    /// Matches exactly one of `values`: EC2 would read `*` and `?` in them as wildcards.
    pub(crate) fn filter(self, name: &str, values: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let escaped =
            |text: &str| text.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?");
        self.pattern(name, values.into_iter().map(|value| escaped(value.as_ref())))
    }

    pub(crate) fn pattern(
        mut self,
        name: &str,
        patterns: impl IntoIterator<Item: ToString>,
    ) -> Self {
        self.filters += 1;
        let filter = format!("Filter.{}", self.filters);
        self.with(&format!("{filter}.Name"), name).list(&format!("{filter}.Value"), patterns)
    }
}

impl Aws {
    pub(crate) fn xml<T: DeserializeOwned>(
        &self,
        call: &Request,
        response: &Response,
    ) -> Result<Page<T>> {
        // The parser's own message would quote the response.
        quick_xml::de::from_str(&response.text()).map_err(|_| {
            self.client.unreadable(call, response, "it is not EC2's XML, or is truncated")
        })
    }

    /// Reads the one resource that `call` requests, which `pick` takes from the response's set.
    /// Returns `None` for EC2's not-found error. A response that merely omits the resource, as for
    /// another account's, proves nothing and is an error.
    pub(crate) async fn one<T: DeserializeOwned, R>(
        &self,
        call: &Request,
        pick: impl FnMut(T) -> Option<R>,
    ) -> Result<Option<R>> {
        let Some(response) = self.client.send_if_found(call).await? else { return Ok(None) };
        let found = self.xml(call, &response)?.set.item.into_iter().find_map(pick);
        let cause = "it leaves out what was asked for, which may be another account's";
        found.map(Some).ok_or_else(|| self.client.unreadable(call, &response, cause))
    }

    /// The entries on every page of an EC2 list in the configured region.
    pub(crate) async fn all<T: DeserializeOwned>(
        &self,
        action: &Action,
        form: Form,
    ) -> Result<Vec<T>> {
        let page = |token: Option<String>| {
            let form = token.into_iter().fold(form.clone(), |form, it| form.with("NextToken", it));
            async move {
                let call = action.ec2(&self.config.region, &form)?;
                let page = self.xml(&call, &self.client.send(&call).await?)?;
                Ok((page.set.item, page.next_token))
            }
        };
        self.client.pages(action.title, page).await
    }

    /// The entries of the array `field` on every page of a JSON service's list.
    pub(crate) async fn all_json<T: DeserializeOwned>(
        &self,
        action: &Action,
        region: &str,
        body: Value,
        field: &str,
    ) -> Result<Vec<T>> {
        let page = |token: Option<String>| {
            let mut body = body.clone();
            set_opt(&mut body, "NextToken", token);
            async move {
                let call = action.json(region, &body)?;
                let response = self.client.send(&call).await?;
                let entries = self.client.decode_at(&call, &response, field)?;
                Ok((entries, self.client.decode_at(&call, &response, "NextToken")?))
            }
        };
        self.client.pages(action.title, page).await
    }
}

/// One page of an EC2 list. Each action has its own name for the set, which must be present.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Page<T> {
    #[serde(rename = "reservationSet", alias = "instancesSet", alias = "volumeSet")]
    #[serde(alias = "imagesSet", alias = "securityGroupInfo", alias = "subnetSet")]
    #[serde(alias = "instanceTypeOfferingSet", alias = "spotPriceHistorySet")]
    pub(crate) set: Set<T>,
    next_token: Option<String>,
}

#[derive(Clone, Deserialize, Default)]
pub(crate) struct Set<T> {
    #[serde(default = "Vec::new")]
    pub(crate) item: Vec<T>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(crate) struct Tag {
    key: String,
    value: String,
}

impl Set<Tag> {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.item.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }

    pub(crate) fn name(&self) -> &str {
        self.get("Name").unwrap_or_default()
    }
}
