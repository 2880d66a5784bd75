//! Role and deny assignments, which only the operator may touch.

use axum::response::Response;
use serde_json::{Value, json};

use super::{AGENT_PRINCIPAL, Azure, Call, PRINCIPAL, failure, group_id, no_route, text};
use crate::server::reply;

impl Azure {
    pub(super) fn for_operator(&self, call: &Call, path: &[&str]) -> Response {
        let assignments = &mut self.books().role_assignments;
        match (call.method.as_str(), path) {
            ("GET", [.., "userAssignedIdentities", _]) => {
                reply(200, json!({"properties": {"principalId": AGENT_PRINCIPAL}}))
            }
            ("GET", [.., "denyAssignments"]) => call.page(vec![json!({"properties": {
                "denyAssignmentName": "Protect the managed vault",
                "scope": format!("{}/providers/Microsoft.KeyVault/vaults/managed", group_id()),
                "isSystemProtected": true,
            }})]),
            ("GET", [.., "roleAssignments"]) => {
                let is_asked_for = |held: &&Value| {
                    call.query("$filter")
                        == format!("principalId eq '{}'", text(held, "/principalId"))
                };
                let held = assignments.values().filter(is_asked_for);
                call.page(held.map(|held| json!({"properties": held})).collect())
            }
            ("PUT", [scope @ .., "providers", _, "roleAssignments", name]) => {
                let mut wanted = call.json()["properties"].take();
                if ![PRINCIPAL, AGENT_PRINCIPAL].contains(&text(&wanted, "/principalId")) {
                    return failure(
                        400,
                        "PrincipalNotFound",
                        "The directory has no such principal.",
                    );
                }
                wanted["scope"] = json!(format!("/{}", scope.join("/")));
                if assignments.iter().any(|(other, held)| other != name && *held == wanted) {
                    return failure(409, "RoleAssignmentExists", "The assignment exists.");
                }
                assignments.insert((*name).to_owned(), wanted.clone());
                reply(201, json!({"name": name, "properties": wanted}))
            }
            _ => no_route(),
        }
    }
}
