//! The job API's description in OpenAPI 3.1, from the table of operations and the wire types.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use stado_protocol::ApiError;

use super::operations::{self, About, Content};

const INTRODUCTION: &str = "Every call is safe to repeat. A body of JSON may have 1 MiB. A standby \
    answers 307 with the address of the coordinator that acts, and 503 passes by itself. Money is \
    in millionths of a dollar unless its name says usd, and sizes are in MiB. A later \
    release may add fields to an answer, and may answer with an object where this says null.";

pub fn openapi() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    let reads = operations::reads().into_iter().map(|operation| operation.about);
    for about in reads.chain(operations::writes().into_iter().map(|operation| operation.about)) {
        paths[about.path][about.method.as_str().to_lowercase()] = describe(&about, &mut schemas);
    }
    let role = json!({"type": "string", "enum": ["acting", "standby"]});
    let health = json!({"type": "object", "properties": {"status": {"const": "ok"}, "role": role}});
    paths["/healthz"]["get"] = json!({
        "summary": "Whether this coordinator acts or stands by",
        "security": [],
        "responses": {"200": {"description": "It runs", "content": {"application/json": {"schema": health}}}},
    });
    let error = content(&Content::Json(SchemaGenerator::subschema_for::<ApiError>), &mut schemas);
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Stado", "version": "1", "description": INTRODUCTION},
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": {"description": "A refusal or failure", "content": error}},
            "schemas": schemas.take_definitions(true),
        },
    })
}

fn describe(about: &About, schemas: &mut SchemaGenerator) -> Value {
    let names = about.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path =
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
    let mut parameters = Vec::from_iter(names.map(in_path));
    for query in about.queries.iter().map(|query| query(schemas).to_value()) {
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let required = query["required"].as_array().is_some_and(|it| it.contains(&json!(name)));
            parameters
                .push(json!({"name": name, "in": "query", "required": required, "schema": schema}));
        }
    }
    let mut operation = json!({
        "summary": about.summary,
        "security": [{"token": [about.role.word()]}],
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done", "content": content(&about.answer, schemas)},
            "default": {"$ref": "#/components/responses/Error"},
        },
    });
    if let Some(body) = &about.body {
        operation["requestBody"] = json!({"required": true, "content": content(body, schemas)});
    }
    operation
}

fn content(content: &Content, schemas: &mut SchemaGenerator) -> Value {
    match content {
        Content::Json(schema) => json!({"application/json": {"schema": schema(schemas)}}),
        Content::Other(media_type) => json!({*media_type: {}}),
    }
}
