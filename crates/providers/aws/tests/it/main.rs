//! EC2's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod account;
mod identity;
mod launch;
mod offers;
mod read;
mod release;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use stado_aws::{Aws, Config};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::MachineRef;
use wiremock::{Mock, MockBuilder, MockServer, Request, ResponseTemplate};

const ID: &str = "i-0a1";

type Form = BTreeMap<String, String>;

fn stored_key() -> Credential {
    Credential::new("the test")
        .with_field("access_key_id", "AKIASTORED")
        .with_field("secret_access_key", "stored-secret")
}

fn config(server: &MockServer) -> Config {
    let mut config = Config::new("sg-1");
    config.common = testkit::settings(&server.uri());
    config
}

async fn connect() -> (MockServer, Aws) {
    connect_with(|_| {}).await
}

/// Unless a test says otherwise, the account has a VPC and images, and no volume.
async fn connect_with(adjust: impl FnOnce(&mut Config)) -> (MockServer, Aws) {
    let server = MockServer::start().await;
    let sold = [("g6.xlarge", 'a'), ("g6.xlarge", 'b'), ("g6.xlarge", 'c'), ("g5.xlarge", 'b')];
    let sold = sold.map(|(kind, zone)| {
        format!("<instanceType>{kind}</instanceType><location>us-east-1{zone}</location>")
    });
    for (action, answer) in [
        ("DescribeSecurityGroups", set("securityGroupInfo", &["<vpcId>vpc-1</vpcId>"])),
        ("DescribeSubnets", fixture("subnets")),
        ("DescribeInstanceTypeOfferings", set("instanceTypeOfferingSet", &sold)),
        ("DescribeImages", fixture("images")),
        ("DescribeVolumes", xml("<volumeSet/>")),
        ("GetParameter", testkit::answer(200, json!({"Parameter": {"Value": "ami-new"}}))),
    ] {
        on(action).respond_with(answer).with_priority(u8::MAX).mount(&server).await;
    }
    let mut config = config(&server);
    adjust(&mut config);
    (server, Aws::new(config, Arc::new(stored_key())).unwrap())
}

fn form(request: &Request) -> Form {
    url::form_urlencoded::parse(&request.body).into_owned().collect()
}

fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

fn is_call(request: &Request, action: &str) -> bool {
    header(request, "x-amz-target").ends_with(&format!(".{action}"))
        || form(request).get("Action").is_some_and(|sent| sent == action)
}

/// Matches a call of this action, in either protocol.
fn on(action: &'static str) -> MockBuilder {
    Mock::given(move |request: &Request| is_call(request, action))
}

async fn calls(server: &MockServer, action: &str) -> Vec<Request> {
    let all = server.received_requests().await.unwrap();
    all.into_iter().filter(|request| is_call(request, action)).collect()
}

async fn last_form(server: &MockServer, action: &str) -> Form {
    form(calls(server, action).await.last().unwrap())
}

fn fixture(name: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_string(testkit::fixture_text("aws", &format!("{name}.xml")))
}

fn xml(content: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_string(format!("<Answer>{content}</Answer>"))
}

fn set(name: &str, items: &[impl AsRef<str>]) -> ResponseTemplate {
    let items: String = items.iter().map(|it| format!("<item>{}</item>", it.as_ref())).collect();
    xml(&format!("<{name}>{items}</{name}>"))
}

/// A reservation's content: the instance [`ID`], called `worker`.
fn instance_in(word: &str, reason: &str) -> String {
    format!(
        "<instancesSet><item><instanceId>{ID}</instanceId>\
         <instanceState><name>{word}</name></instanceState>\
         <stateReason><code>{reason}</code></stateReason>\
         <tagSet><item><key>Name</key><value>worker</value></item></tagSet></item></instancesSet>"
    )
}

fn described(word: &str, reason: &str) -> ResponseTemplate {
    set("reservationSet", &[instance_in(word, reason)])
}

fn refusal(status: u16, code: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_string(format!(
        "<Response><Errors><Error><Code>{code}</Code><Message>No.</Message></Error></Errors>\
         <RequestID>1</RequestID></Response>"
    ))
}

fn json_refusal(code: &str) -> ResponseTemplate {
    testkit::answer(400, json!({"__type": format!("com.amazonaws#{code}"), "message": "No."}))
}

fn machine() -> MachineRef {
    MachineRef::new(ID)
}
