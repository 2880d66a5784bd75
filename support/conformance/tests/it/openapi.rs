//! Checks of HTTP exchanges against a vendor's OpenAPI 3.1 description.

use std::collections::BTreeMap;
use std::path::Path;

use conformance::Exchange;
use jsonschema::Validator;
use serde_json::{Value, json};

pub fn spec_file(name: &str) -> String {
    let folder = std::env::var_os("STADO_VENDOR_SPECS").expect("STADO_VENDOR_SPECS is not set");
    std::fs::read_to_string(Path::new(&folder).join(name)).unwrap()
}

pub struct OpenApi {
    document: Value,
    /// By the JSON pointer to their schema.
    validators: BTreeMap<String, Validator>,
}

impl OpenApi {
    pub fn new(text: &str) -> Self {
        Self { document: serde_json::from_str(text).unwrap(), validators: BTreeMap::new() }
    }

    /// Also refuses a top-level field that is not described, as the schema itself may not.
    pub fn check_request(&mut self, exchange: &Exchange) {
        let body = format!("{}/requestBody", self.operation(exchange));
        if self.document.pointer(&body).is_none() {
            return assert!(exchange.request.is_empty(), "{exchange:?} takes no body");
        }
        self.check(&body, &serde_json::from_slice(&exchange.request).unwrap());
    }

    pub fn check_query_names(&self, exchange: &Exchange) {
        let parameters = self.document.pointer(&format!("{}/parameters", self.operation(exchange)));
        for (name, _) in url::form_urlencoded::parse(exchange.query.as_bytes()) {
            let mut described = parameters.and_then(Value::as_array).into_iter().flatten();
            let known = described.any(|it| it["in"] == "query" && it["name"] == *name);
            assert!(known, "{} takes no parameter {name}", exchange.path);
        }
    }

    pub fn check_answer(&mut self, exchange: &Exchange, answer: &Value) {
        self.check(&format!("{}/responses/{}", self.operation(exchange), exchange.status), answer);
    }

    /// The pointers to the schemas that something was checked against.
    pub fn checked(&self) -> impl Iterator<Item = &String> {
        self.validators.keys()
    }

    /// The pointer to the operation that was called.
    pub fn operation(&self, exchange: &Exchange) -> String {
        let sent: Vec<_> = exchange.path.split('/').collect();
        let template = self.document["paths"].as_object().unwrap().keys().find(|template| {
            let parts: Vec<_> = template.split('/').collect();
            parts.len() == sent.len()
                && parts.iter().zip(&sent).all(|(part, sent)| part == sent || part.starts_with('{'))
        });
        let path = template.expect("the path is not described").replace('/', "~1");
        let operation = format!("/paths/{path}/{}", exchange.method.to_lowercase());
        assert!(self.document.pointer(&operation).is_some(), "{operation} is not described");
        operation
    }

    fn check(&mut self, message: &str, value: &Value) {
        let pointer = format!("{message}/content/application~1json/schema");
        let schema = self.document.pointer(&pointer);
        assert!(schema.is_some(), "{message} is not described, and was {value}");
        let validator = self.validators.entry(pointer).or_insert_with(|| {
            let whole = json!({
                "allOf": [schema],
                "unevaluatedProperties": false,
                "components": self.document["components"],
            });
            jsonschema::draft202012::new(&whole).unwrap()
        });
        let errors: Vec<_> = validator.iter_errors(value).map(|error| error.to_string()).collect();
        assert!(errors.is_empty(), "{message}: {errors:#?}");
    }
}
