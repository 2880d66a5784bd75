//! EC2's forms, filters, pages and XML, and the refusals of both protocols.

use std::collections::BTreeMap;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::Rejection;

use crate::server::{rejected, reply};

/// EC2 may put fewer items on a page than were asked for.
const LARGEST_PAGE: usize = 100;

pub(super) type Answer<T = Response> = Result<T, Stop>;

pub(super) enum Stop {
    Rejected(Rejection),
    /// With a status, a code and a message.
    Refused(u16, &'static str, String),
}

impl Stop {
    pub fn bad(code: &'static str, message: impl Into<String>) -> Self {
        Self::Refused(400, code, message.into())
    }
}

impl From<Rejection> for Stop {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Ec2,
    Json,
}

impl Protocol {
    pub fn bad_signature(self, problem: &str) -> Response {
        match self {
            Self::Ec2 => self.failure(401, "AuthFailure", problem),
            Self::Json => self.failure(400, "InvalidSignatureException", problem),
        }
    }

    pub fn stop(self, stop: Stop) -> Response {
        match stop {
            Stop::Refused(status, code, message) => self.failure(status, code, &message),
            Stop::Rejected(rejection) => rejected(rejection, |kind, words| {
                let (status, code) = match (self, kind) {
                    // The other services ask the model for nothing but the account.
                    (Self::Json, _) => (400, "UnrecognizedClientException"),
                    (_, ErrorKind::NoCapacity) => (500, "InsufficientInstanceCapacity"),
                    (_, ErrorKind::QuotaExceeded) => (400, "VcpuLimitExceeded"),
                    (_, ErrorKind::NoCredit) => (400, "Blocked"),
                    (_, ErrorKind::CredentialRefused) => (401, "AuthFailure"),
                    (_, ErrorKind::RateLimited) => (503, "RequestLimitExceeded"),
                    (_, ErrorKind::NotFound) => (400, "InvalidVpcID.NotFound"),
                    (_, ErrorKind::Unexpected) => (500, "InternalError"),
                    _ => (400, "InvalidParameterValue"),
                };
                self.failure(status, code, words)
            }),
        }
    }

    fn failure(self, status: u16, code: &str, message: &str) -> Response {
        match self {
            Self::Json => reply(status, json!({"__type": code, "Message": message})),
            Self::Ec2 => {
                let errors = json!({"Errors": {"Error": {"Code": code, "Message": message}}});
                let body = format!("<Response>{}<RequestID>1</RequestID></Response>", xml(&errors));
                (StatusCode::from_u16(status).unwrap_or_default(), body).into_response()
            }
        }
    }
}

pub(super) fn xml_answer(action: &str, content: &Value) -> Response {
    let body = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <{action}Response xmlns=\"http://ec2.amazonaws.com/doc/2016-11-15/\">\
         <requestId>1</requestId>{}</{action}Response>",
        xml(content)
    );
    ([(header::CONTENT_TYPE, "text/xml;charset=UTF-8")], body).into_response()
}

/// A field is an element, a list's members are `item`s, and null is an empty element.
fn xml(value: &Value) -> String {
    let element = |name: &str, value: &Value| match xml(value) {
        content if content.is_empty() => format!("<{name}/>"),
        content => format!("<{name}>{content}</{name}>"),
    };
    match value {
        Value::Null => String::new(),
        Value::Object(fields) => fields.iter().map(|(name, value)| element(name, value)).collect(),
        Value::Array(items) => items.iter().map(|item| element("item", item)).collect(),
        Value::String(text) => text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        other => other.to_string(),
    }
}

pub(super) struct Form(BTreeMap<String, String>);

impl Form {
    pub fn parse(body: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(body).into_owned().collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn required(&self, key: &str) -> Answer<&str> {
        self.get(key).ok_or_else(|| Stop::bad("MissingParameter", format!("{key} is missing.")))
    }

    pub fn list(&self, key: &str) -> Vec<&str> {
        (1..).map_while(|n| self.get(&format!("{key}.{n}"))).collect()
    }

    /// The `key.N` of each member of a list of structures that have `field`, with that field.
    pub fn members(&self, key: &str, field: &str) -> Vec<(String, &str)> {
        let member = |n| Some((format!("{key}.{n}"), self.get(&format!("{key}.{n}.{field}"))?));
        (1..).map_while(member).collect()
    }

    pub fn digest(&self) -> String {
        super::signature::sha256(format!("{:?}", self.0).as_bytes())
    }

    /// The items that pass every filter. `fields` gives each filter that the action has, with the
    /// element that it looks at; those on tags need no entry.
    pub fn filtered(&self, mut items: Vec<Value>, fields: &[(&str, &str)]) -> Answer<Vec<Value>> {
        for (filter, name) in self.members("Filter", "Name") {
            let field = fields.iter().find(|(known, _)| *known == name).map(|(_, field)| *field);
            if field.is_none() && name != "tag-key" && !name.starts_with("tag:") {
                return Err(Stop::bad("InvalidParameterValue", format!("No filter is {name}.")));
            }
            let patterns = self.list(&format!("{filter}.Value"));
            let passes = |value: &Value| {
                let text: Vec<_> = value.as_str().unwrap_or_default().chars().collect();
                patterns.iter().any(|it| matches(&it.chars().collect::<Vec<_>>(), &text))
            };
            items.retain(|item| {
                let mut tags = item["tagSet"].as_array().into_iter().flatten();
                match (field, name.strip_prefix("tag:")) {
                    (Some(field), _) => passes(&item[field]),
                    (_, Some(key)) => tags.any(|tag| tag["key"] == key && passes(&tag["value"])),
                    _ => tags.any(|tag| passes(&tag["key"])),
                }
            });
        }
        Ok(items)
    }

    /// The page of `items` that is asked for, as the element `set`.
    pub fn page(&self, set: &str, items: Vec<Value>) -> Answer<Value> {
        let number = |key, absent| {
            let number = self.get(key).map_or(Ok(absent), str::parse::<usize>);
            number.map_err(|_| Stop::bad("InvalidParameterValue", format!("{key} is not valid.")))
        };
        let start = number("NextToken", 0)?;
        let size = number("MaxResults", LARGEST_PAGE)?.min(LARGEST_PAGE);
        let next = (start + size < items.len()).then(|| (start + size).to_string());
        let page: Vec<_> = items.into_iter().skip(start).take(size).collect();
        Ok(json!({set: page, "nextToken": next}))
    }
}

fn matches(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        (['*', rest @ ..], _) => (0..=text.len()).any(|skip| matches(rest, &text[skip..])),
        (['?', rest @ ..], [_, after @ ..]) => matches(rest, after),
        (['\\', wanted, rest @ ..] | [wanted, rest @ ..], [next, after @ ..]) => {
            wanted == next && matches(rest, after)
        }
        _ => pattern.is_empty() && text.is_empty(),
    }
}
