//! Grants the access that Stado needs, as an operator who may do so.

mod registration;

use serde::Serialize;
use stado_core::prelude::*;
use stado_core::settings::IdentityEndpoint;
use stado_core::signing::derived_uuid;

use self::registration::{NAMESPACES, REGISTRATION_VERSION};
pub use self::registration::{Registration, RegistrationState};
use crate::arm::{Arm, Id, Resource, is_within, last_segment};
use crate::login::Operator;
use crate::vendor_api::Claims;
use crate::{Azure, Config, descriptor};

pub(crate) const NAMESPACE: &str = "Microsoft.Authorization";
pub(crate) const VERSION: &str = "2022-04-01";
/// Desktop Virtualization Power On Off Contributor: the narrowest built-in role that deallocates.
pub(crate) const POWER_ROLE_ID: &str = "40c5ff49-9181-41f8-ae61-143b0e78555e";

/// A built-in role's name, its id, and what it lets its holder do here.
type Role = (&'static str, &'static str, &'static str);

const CONTRIBUTOR: Role =
    ("Contributor", "b24988ac-6180-42a0-ab88-20f7382dd24c", "rent and release machines");
const QUOTA: Role =
    ("Quota Request Operator", "0e5f05e5-9ab9-446b-b98d-1e2157c94125", "ask for quota");
const SUPPORT: Role = (
    "Support Request Contributor",
    "cfd33db0-3dd1-45e3-aa9d-cdbdf3b6f24e",
    "take a refused quota request to support",
);
/// Granted with a condition that limits it to the [power role](POWER_ROLE_ID).
const ROLE_ADMINISTRATOR: Role = (
    "Role Based Access Control Administrator",
    "f58310d9-a9f6-439a-9e8d-f62e7b41a168",
    "let each machine stop itself; it can assign no other role",
);
const VM_CONTRIBUTOR: Role = (
    "Virtual Machine Contributor",
    "9980e02c-c2be-4d73-94e8-173b1dc7cf3c",
    "any job may then delete any machine in the group",
);

/// The roles that are needed, and what may block them.
#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    /// Each role that is needed, assigned or not.
    pub assignments: Vec<Assignment>,
    /// Each resource provider that is needed, registered or not.
    pub registrations: Vec<Registration>,
    /// The deny assignments on the resource group, which win over any role. None if unreadable.
    pub deny_assignments: Option<Vec<Denial>>,
    pub deny_assignments_error: Option<String>,
}

/// One role for one principal.
#[derive(Debug, Clone, Serialize)]
pub struct Assignment {
    /// `coordinator` or `agent`.
    pub holder: &'static str,
    pub principal_id: String,
    pub role: &'static str,
    pub purpose: &'static str,
    /// The id of the subscription or the resource group.
    #[serde(serialize_with = "as_text")]
    scope: Id,
    pub state: AssignmentState,
    #[serde(skip)]
    role_id: &'static str,
}

impl Assignment {
    pub fn scope(&self) -> String {
        self.scope.to_string()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AssignmentState {
    Missing,
    Present,
    /// The assignment is new, and may take minutes to apply.
    Granted,
}

/// A deny assignment. Stado removes none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all(deserialize = "camelCase"))]
pub struct Denial {
    #[serde(rename(deserialize = "denyAssignmentName"))]
    pub name: String,
    pub scope: String,
    /// Whether only Microsoft support can remove it.
    pub is_system_protected: bool,
}

impl Azure {
    /// The object id of the adapter's principal, which is not its client id.
    #[doc(hidden)]
    pub async fn principal_id(&self) -> Result<String> {
        let identity = self.arm.client.identity().await?;
        Claims::parse(identity.expose(Grant::TOKEN))
            .oid
            .ok_or_else(|| descriptor().unexpected("the coordinator's token names no object id"))
    }
}

/// The role assignments of one deployment, as an operator sees them.
#[derive(Debug)]
pub struct Repair {
    arm: Arm,
    config: Config,
}

impl Repair {
    pub fn new(config: Config, operator: &Operator) -> Result<Self> {
        let mut config = config.validated()?;
        // This host's own identity would come before the operator's.
        config.common.identity_endpoint = IdentityEndpoint::Off;
        let token: Result<Credential> = Ok(operator.token.clone());
        Ok(Self { arm: Arm::new(&config.common, Arc::new(token))?, config })
    }

    /// Lists the roles that the principal `coordinator` needs, and those of the identity in
    /// `azure.vm_identity_id` if that is set. This changes nothing.
    pub async fn plan(&self, coordinator: &str) -> Result<Plan> {
        let group = self.config.group();
        let subscription = self.config.subscription();
        let mut assignments = Vec::new();
        for (role, scope) in [
            (CONTRIBUTOR, &group),
            (QUOTA, &subscription),
            (SUPPORT, &subscription),
            (ROLE_ADMINISTRATOR, &group),
        ] {
            assignments.push(self.assignment("coordinator", coordinator, role, scope).await?);
        }
        if let Some(identity) = self.config.vm_identity()? {
            let agent = self.principal_of(&identity).await?;
            assignments.push(self.assignment("agent", &agent, VM_CONTRIBUTOR, &group).await?);
        }
        let id = group.with_provider(NAMESPACE, &["denyAssignments"]);
        let request = self.arm.get("list deny assignments", &id, VERSION);
        let request = request.needing("Microsoft.Authorization/denyAssignments/read");
        let denials = self.arm.list::<Resource<Denial>>(request).await;
        let deny_assignments_error = denials.as_ref().err().map(ToString::to_string);
        let deny_assignments =
            denials.ok().map(|all| all.into_iter().map(|it| it.properties).collect());
        let mut registrations = Vec::new();
        for namespace in NAMESPACES {
            registrations.push(self.registration(namespace).await);
        }
        Ok(Plan { assignments, registrations, deny_assignments, deny_assignments_error })
    }

    /// Makes the missing assignments and registrations, and marks them in `plan`. Safe to repeat,
    /// also after an error.
    pub async fn apply(&self, plan: &mut Plan) -> Result<()> {
        for wanted in plan.assignments.iter_mut().filter(|it| it.state == AssignmentState::Missing)
        {
            let scope = wanted.scope().to_lowercase();
            let name = derived_uuid(&[&scope, &wanted.principal_id, wanted.role_id]);
            let id = wanted.scope.with_provider(NAMESPACE, &["roleAssignments", &name]);
            let mut properties = properties(&self.config, wanted.role_id, &wanted.principal_id);
            if wanted.role_id == ROLE_ADMINISTRATOR.1 {
                properties["condition"] = json!(only_the_power_role());
                properties["conditionVersion"] = json!("2.0");
            }
            let assigned = self.arm.assign_role(&id, properties).await;
            wanted.state = assigned
                .map_err(|error| error.adding(format!("{} was not granted", wanted.role)))?;
        }
        let registrations = plan.registrations.iter_mut();
        for wanted in registrations.filter(|it| it.state == RegistrationState::Missing) {
            let id = self.config.subscription().with_provider(wanted.namespace, &["register"]);
            let call = self.arm.action("register resource provider", &id, REGISTRATION_VERSION)?;
            let failed = format!("{} was not registered", wanted.namespace);
            self.arm.client.send(&call).await.map_err(|error| error.adding(failed))?;
            wanted.state = RegistrationState::Registered;
        }
        Ok(())
    }

    async fn assignment(
        &self,
        holder: &'static str,
        principal_id: &str,
        (role, role_id, purpose): Role,
        scope: &Id,
    ) -> Result<Assignment> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Existing {
            role_definition_id: String,
            scope: String,
        }
        let principal_id = principal_id.trim().to_lowercase();
        if !is_uuid(&principal_id) {
            let problem = format!("`{principal_id}` is not an object id; give the {holder}'s UUID");
            return Err(descriptor().invalid_config(problem));
        }
        let id = scope.with_provider(NAMESPACE, &["roleAssignments"]);
        let request = (self.arm.get("list role assignments", &id, VERSION))
            .query("$filter", &format!("principalId eq '{principal_id}'"))
            .needing("Microsoft.Authorization/roleAssignments/read");
        // The list has those above and below the scope too.
        let is_assigned =
            self.arm.list::<Resource<Existing>>(request).await?.iter().any(|existing| {
                last_segment(&existing.properties.role_definition_id).eq_ignore_ascii_case(role_id)
                    && is_within(&scope.to_string(), &existing.properties.scope)
            });
        let state = if is_assigned { AssignmentState::Present } else { AssignmentState::Missing };
        Ok(Assignment { holder, principal_id, role, purpose, scope: scope.clone(), state, role_id })
    }

    async fn principal_of(&self, identity: &Id) -> Result<String> {
        let request = self.arm.get("read azure.vm_identity_id", identity, "2023-01-31");
        let request = request.needing("Microsoft.ManagedIdentity/userAssignedIdentities/read");
        self.arm.client.json(&request.select("properties.principalId")).await
    }
}

impl Arm {
    pub(crate) async fn assign_role(&self, id: &Id, properties: Value) -> Result<AssignmentState> {
        let request = (self.request("assign role", Method::PUT, id, VERSION))
            .json(&json!({"properties": properties}))
            .needing("Microsoft.Authorization/roleAssignments/write");
        match self.client.send(&request).await {
            Ok(_) => Ok(AssignmentState::Granted),
            Err(error) if error.code() == Some("RoleAssignmentExists") => {
                Ok(AssignmentState::Present)
            }
            Err(error) => Err(error),
        }
    }
}

/// The properties of an assignment of this role to this principal.
pub(crate) fn properties(config: &Config, role_id: &str, principal_id: &str) -> Value {
    let role = config.subscription().with_provider(NAMESPACE, &["roleDefinitions", role_id]);
    json!({
        "roleDefinitionId": role.to_string(),
        "principalId": principal_id,
        // This lets Azure accept a principal that is too new to be in its directory.
        "principalType": "ServicePrincipal",
    })
}

/// The condition under which a principal may make and delete assignments of the power role alone.
fn only_the_power_role() -> String {
    let limit = |action: &str, source: &str| {
        format!(
            "((!(ActionMatches{{'{NAMESPACE}/roleAssignments/{action}'}})) OR \
             (@{source}[{NAMESPACE}/roleAssignments:RoleDefinitionId] \
             ForAnyOfAnyValues:GuidEquals {{{POWER_ROLE_ID}}}))"
        )
    };
    format!("{} AND {}", limit("write", "Request"), limit("delete", "Resource"))
}

fn as_text<S: serde::Serializer>(id: &Id, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}
