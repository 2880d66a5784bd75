//! Google's discovery documents, turned into what the OpenAPI checks read.

use conformance::Exchange;
use serde_json::{Map, Value, json};

use crate::openapi::OpenApi;

pub struct Discovery {
    pub api: OpenApi,
    /// The names of all its query parameters.
    parameters: Vec<String>,
}

impl Discovery {
    pub fn new(text: &str) -> Self {
        let document: Value = serde_json::from_str(text).unwrap();
        let base = url::Url::parse(document["baseUrl"].as_str().unwrap()).unwrap();
        let (mut paths, mut parameters) = (json!({}), Vec::new());
        for method in methods(&document) {
            let path = method.get("flatPath").unwrap_or(&method["path"]).as_str().unwrap();
            let content = |it| json!({"content": {"application/json": {"schema": schema(it)}}});
            let mut operation = json!({"responses": {"200": content(&method["response"])}});
            if let Some(request) = method.get("request") {
                operation["requestBody"] = content(request);
            }
            let verb = method["httpMethod"].as_str().unwrap().to_lowercase();
            paths[format!("{}{path}", base.path())][verb] = operation;
            let in_query =
                fields(&method["parameters"]).filter(|(_, it)| it["location"] == "query");
            parameters.extend(in_query.map(|(name, _)| name.clone()));
        }
        let components = json!({"schemas": schemas(&document["schemas"])});
        let api = OpenApi::new(&json!({"paths": paths, "components": components}).to_string());
        Self { api, parameters }
    }

    pub fn check_request(&mut self, exchange: &Exchange) {
        self.api.check_request(exchange);
        for (name, _) in url::form_urlencoded::parse(exchange.query.as_bytes()) {
            assert!(self.parameters.iter().any(|it| *it == name), "{name} is not described");
        }
    }
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn methods(resource: &Value) -> Vec<&Value> {
    let nested = fields(&resource["resources"]).flat_map(|(_, nested)| methods(nested));
    fields(&resource["methods"]).map(|(_, method)| method).chain(nested).collect()
}

fn schemas(by_name: &Value) -> Value {
    fields(by_name).map(|(name, it)| (name, schema(it))).collect()
}

/// An object takes no field that is not described, at any depth.
fn schema(described: &Value) -> Value {
    let mut converted = Map::new();
    for (key, value) in fields(described) {
        let value = match key.as_str() {
            "$ref" => json!(format!("#/components/schemas/{}", value.as_str().unwrap())),
            "type" | "enum" if value != "any" => value.clone(),
            "items" | "additionalProperties" => schema(value),
            "properties" => {
                converted.entry("additionalProperties").or_insert(json!(false));
                schemas(value)
            }
            _ => continue,
        };
        converted.insert(key.clone(), value);
    }
    converted.into()
}
