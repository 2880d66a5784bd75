//! Role and deny assignments, and what they let a principal or a machine do.

use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use stado_sim::Instance;

use super::machines::{VMS, resource_id};
use super::{
    AGENT_PRINCIPAL, Azure, Call, PRINCIPAL, failure, forbidden, group_id, no_route, text,
};
use crate::server::reply;

const ROLE_ADMINISTRATOR: &str = "f58310d9-a9f6-439a-9e8d-f62e7b41a168";
const POWER_ROLE: &str = "40c5ff49-9181-41f8-ae61-143b0e78555e";

/// The object id of the system-assigned identity of the machine `name`.
pub(super) fn principal_of(name: &str) -> String {
    format!("identity-of-{name}")
}

impl Azure {
    pub(super) fn for_operator(&self, call: &Call, path: &[&str]) -> Response {
        match (call.method.as_str(), path) {
            ("GET", [_, _, "providers", namespace]) => return self.provider(namespace),
            ("POST", [_, _, "providers", namespace, "register"]) => {
                return self.register(namespace);
            }
            _ => {}
        }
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
                // Azure takes this, and the principal could then make itself an owner.
                let is_limited = text(&wanted, "/condition").contains(POWER_ROLE);
                if text(&wanted, "/roleDefinitionId").ends_with(ROLE_ADMINISTRATOR) && !is_limited {
                    return failure(
                        400,
                        "InvalidParameter",
                        "No client should leave this unlimited.",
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

    /// The service principal makes or deletes an assignment, which its own role must allow.
    pub(super) fn delegated(&self, call: &Call, scope: &[&str], name: &str) -> Response {
        let scope = format!("/{}", scope.join("/"));
        let mut wanted = call.json()["properties"].take();
        let is_deletion = call.method == Method::DELETE;
        let is_allowed = self.holds(PRINCIPAL, ROLE_ADMINISTRATOR, &scope)
            && (is_deletion || text(&wanted, "/roleDefinitionId").ends_with(POWER_ROLE));
        if !is_allowed {
            return forbidden(call, "Microsoft.Authorization/roleAssignments/write");
        }
        let assignments = &mut self.books().role_assignments;
        if is_deletion {
            assignments.retain(|held_name, held| held_name != name || held["scope"] != scope);
            return StatusCode::NO_CONTENT.into_response();
        }
        wanted["scope"] = json!(scope);
        assignments.insert(name.to_owned(), wanted.clone());
        reply(201, json!({"name": name, "properties": wanted}))
    }

    /// A call by the identity of the machine `name`. Only a deallocation is modelled.
    pub(super) fn for_machine(&self, call: &Call, name: &str) -> Response {
        let path = format!("/{}", call.path);
        let is_target = |it: &Instance| path == resource_id(VMS, &it.name) + "/deallocate";
        match self.vendor.machines().into_iter().find(is_target) {
            Some(target)
                if call.method == Method::POST
                    && self.holds(&principal_of(name), POWER_ROLE, &path) =>
            {
                self.vendor.halt(&target.id);
                StatusCode::ACCEPTED.into_response()
            }
            _ => forbidden(call, "Microsoft.Compute/virtualMachines/deallocate/action"),
        }
    }

    fn holds(&self, principal: &str, role: &str, resource: &str) -> bool {
        self.books().role_assignments.values().any(|held| {
            held["principalId"] == principal
                && text(held, "/roleDefinitionId").ends_with(role)
                && resource.starts_with(&format!("{}/", text(held, "/scope")))
        })
    }

    /// The assignments to machines' own identities.
    pub(super) fn roles_of_machines(&self) -> Vec<String> {
        let books = self.books();
        let held = books.role_assignments.values().map(|held| text(held, "/principalId"));
        held.filter(|id| id.starts_with(&principal_of("")))
            .map(|id| format!("the role of {id}"))
            .collect()
    }
}
