//! AWS's two protocols: EC2 takes forms and returns XML, and the other services use JSON.

use stado_core::prelude::*;

use crate::wire::Page;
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

    pub(crate) fn json(&self, service: &Service, region: &str, body: &Value) -> Result<Request> {
        let target = format!("{}.{}", service.target, self.name());
        self.post(service.host, region)?
            .with_body("application/x-amz-json-1.1", body.to_string())
            .with_header(descriptor(), "x-amz-target", &target)
    }
}

/// A service that uses JSON.
pub(crate) struct Service {
    pub(crate) host: &'static str,
    pub(crate) target: &'static str,
}

/// The parameters of an EC2 call.
#[derive(Clone, Default)]
pub(crate) struct Form {
    fields: Vec<(String, String)>,
    filters: usize,
}

impl Form {
    pub(crate) fn of(key: &str, value: impl ToString) -> Self {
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
    pub(crate) fn xml<T: DeserializeOwned>(&self, call: &Request, answer: &Response) -> Result<T> {
        // The parser's own message would quote the answer.
        quick_xml::de::from_str(&answer.text())
            .map_err(|_| self.client.unreadable(call, answer, "it is not EC2's XML, or not whole"))
    }

    /// Reads the one item that `call` asks for. Returns `None` for EC2's not-found error. A
    /// response that merely omits the item, as for another account's, proves nothing and is an
    /// error.
    pub(crate) async fn one<P: Page>(
        &self,
        call: &Request,
        is_it: impl Fn(&P::Item) -> bool,
    ) -> Result<Option<P::Item>> {
        let Some(answer) = self.client.send_if_found(call).await? else { return Ok(None) };
        let (items, _) = self.xml::<P>(call, &answer)?.into_parts();
        let left_out = || -> Error {
            let cause = "it leaves out what was asked for, which may be another account's";
            self.client.unreadable(call, &answer, cause)
        };
        items.into_iter().find(is_it).map(Some).ok_or_else(left_out)
    }

    /// The items on every page of an EC2 list in the configured region.
    pub(crate) async fn all<P: Page>(&self, action: &Action, form: Form) -> Result<Vec<P::Item>> {
        let page = |token: Option<String>| {
            let form = token.into_iter().fold(form.clone(), |form, it| form.with("NextToken", it));
            async move {
                let call = action.ec2(&self.config.region, &form)?;
                Ok(self.xml::<P>(&call, &self.client.send(&call).await?)?.into_parts())
            }
        };
        self.client.pages(action.title, page).await
    }

    /// The items on every page of a JSON service's list.
    pub(crate) async fn all_json<P: Page>(
        &self,
        action: &Action,
        service: &Service,
        region: &str,
        body: Value,
    ) -> Result<Vec<P::Item>> {
        let page = |token: Option<String>| {
            let mut body = body.clone();
            set_opt(&mut body, "NextToken", token);
            async move {
                Ok(self.client.json::<P>(&action.json(service, region, &body)?).await?.into_parts())
            }
        };
        self.client.pages(action.title, page).await
    }
}
