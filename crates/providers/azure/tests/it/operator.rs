//! Tests of an operator's sign-in and role repair.

use serde_json::json;
use stado_azure::login::Login;
use stado_azure::rbac::{AssignmentState, Repair};
use stado_core::credential::Credential;
use testkit::answer;
use wiremock::matchers::path;
use wiremock::{Mock, MockServer};

use crate::{config, list, on, principal, refusal, server};

const OBJECT_ID: &str = "0b1ec700-0000-4000-8000-000000000004";

fn item() -> Credential {
    principal().with_field("refresh_token", "old-refresh-token")
}

async fn repair(server: &MockServer) -> Repair {
    let operator = Login::refresh(&config(server).common, &item()).await.unwrap();
    let mut config = config(server);
    // A call to the metadata service would show among this server's requests.
    config.common.identity_endpoint = server.uri().parse().unwrap();
    Repair::new(config, &operator).unwrap()
}

#[tokio::test]
async fn a_role_held_above_counts_and_one_held_below_or_made_meanwhile_is_no_error() {
    let server = server().await;
    let held = |role: &str, scope: &str| json!({"properties": {"roleDefinitionId": format!("/roleDefinitions/{role}"), "scope": scope}});
    let contributor = held("B24988AC-6180-42A0-AB88-20F7382DD24C", "/subscriptions/SUB-1");
    let quota =
        held("0e5f05e5-9ab9-446b-b98d-1e2157c94125", "/subscriptions/sub-1/resourceGroups/x");
    on(&server, "GET", "roleAssignments", list([contributor, quota])).await;
    on(&server, "GET", "denyAssignments", refusal(403, "AuthorizationFailed", "")).await;
    on(&server, "PUT", "roleAssignments/.*", refusal(409, "RoleAssignmentExists", "")).await;
    let repair = repair(&server).await;
    let mut plan = repair.plan(OBJECT_ID).await.unwrap();
    let states = Vec::from_iter(plan.assignments.iter().map(|it| it.state));
    assert_eq!(
        states,
        [
            AssignmentState::Present,
            AssignmentState::Missing,
            AssignmentState::Missing,
            AssignmentState::Missing
        ]
    );
    assert!(plan.deny_assignments.is_none());
    assert!(plan.deny_assignments_error.as_ref().unwrap().ends_with("denyAssignments/read"));

    repair.apply(&mut plan).await.unwrap();
    assert!(plan.assignments.iter().all(|it| it.state == AssignmentState::Present));
    insta::assert_snapshot!(testkit::requests(&server).await);
}

#[tokio::test]
async fn a_principal_that_is_no_object_id_never_reaches_a_filter() {
    let server = server().await;
    let error = repair(&server).await.plan("x' or 'a' eq 'a").await.unwrap_err();
    assert!(error.to_string().contains("is not an object id"), "{error}");
    assert_eq!(testkit::requests(&server).await, "POST /tenant-1/oauth2/v2.0/token\n");
}

#[tokio::test]
async fn a_declined_or_expired_sign_in_fails_with_azures_message() {
    let server = MockServer::start().await;
    let common = config(&server).common;
    let issued =
        json!({"device_code": "d3v", "user_code": "U", "verification_uri": "V", "interval": 0});
    let declined = json!({"error": "authorization_declined", "error_description": "No d3v."});
    for (endpoint, response) in
        [("devicecode", answer(200, issued)), ("token", answer(400, declined))]
    {
        let call = Mock::given(path(format!("/tenant-1/oauth2/v2.0/{endpoint}")));
        call.respond_with(response).mount(&server).await;
    }
    let login = Login::new(&common, "tenant-1", "client-1").unwrap();
    insta::assert_snapshot!(login.by_device_code(|_, _| {}).await.unwrap_err(), @"Azure: sign in: the credential in this sign-in was refused (HTTP 400): No [redacted]. (authorization_declined)");
    let lapsed = Login::refresh(&common, &item()).await.unwrap_err().to_string();
    assert!(lapsed.ends_with("; run `stado azure login`"), "{lapsed}");
}
