//! Signs in to Azure, and grants the roles that Stado needs there.

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use stado_azure::login::{CREDENTIAL_FIELDS, CREDENTIAL_NAME, Login, Operator, PUBLIC_CLIENT_ID};
use stado_azure::rbac::{AssignmentState, Plan, RegistrationState, Repair};
use stado_azure::{Azure, Config, descriptor};
use stado_config::CredentialStore;
use stado_vault::{Item, Role, Vault};

use super::browser::sign_in_with_browser;
use crate::context::Context;
use crate::failure::refused;
use crate::input;
use crate::output::{self, counted};

pub struct Deployment<'a> {
    context: &'a Context,
    config: Config,
}

impl<'a> Deployment<'a> {
    /// Checks the fence before any credential is read.
    pub fn open(context: &'a Context) -> Result<Self> {
        let profile = context.profile()?;
        let id = descriptor().id;
        context.registry.admit(id, &profile.selection)?;
        let config = Config::read(&context.operator()?.settings(id)?)?;
        if profile.credential_store != CredentialStore::Builtin {
            return Err(refused(
                "only the built-in store can keep an operator's sign-in, which is rewritten at each \
                 use; set credentials.store to builtin",
            ));
        }
        Ok(Self { context, config })
    }

    pub async fn login(&self, arguments: super::Login) -> Result<()> {
        let stored = self.context.operator()?.credentials().credential(descriptor()).await.ok();
        let stored = stored.as_ref().map(|principal| principal.expose("tenant_id"));
        let tenant = arguments.tenant.as_deref().or(stored).unwrap_or("organizations");
        let client_id = arguments.client_id.as_deref().unwrap_or(PUBLIC_CLIENT_ID);
        let login = Login::new(&self.config.common, tenant, client_id)?;
        let operator = if arguments.device_code {
            let describe = |address: &str, code: &str| {
                output::note(format!("Open {address} and enter the code {code}."));
            };
            login.by_device_code(describe).await?
        } else {
            sign_in_with_browser(&login).await?
        };
        self.store_sign_in(&operator)?;
        let [email, tenant] = ["login_email", "tenant_id"].map(|it| operator.credential.expose(it));
        let document = json!({"item": CREDENTIAL_NAME, "login_email": email, "tenant_id": tenant});
        let who = if email.is_empty() { "an operator" } else { email };
        self.context.report(&document, || {
            format!("Signed in as {who} in the tenant {tenant}, and stored {CREDENTIAL_NAME}.")
        })
    }

    pub async fn repair_rbac(&self, arguments: super::RepairRbac) -> Result<()> {
        let store = self.context.operator()?.credential_store();
        let item = store.read_item(CREDENTIAL_NAME, &CREDENTIAL_FIELDS).await?;
        let operator = Login::refresh(&self.config.common, &item).await?;
        self.store_sign_in(&operator)?;

        let coordinator = match arguments.principal {
            Some(id) => id,
            None => Azure::new(self.config.clone(), self.context.operator()?.credentials())?
                .principal_id()
                .await
                .context("cannot tell whom to grant roles to; name it with --principal")?,
        };
        let repair = Repair::new(self.config.clone(), &operator)?;
        let mut plan = repair.plan(&coordinator).await?;
        let roles = counted(count(&plan, AssignmentState::Missing), "role");
        let providers = namespaces(&plan, RegistrationState::Missing);
        let is_complete = count(&plan, AssignmentState::Missing) == 0 && providers.is_none();
        if is_complete || arguments.dry_run {
            let also = providers.map(|names| format!(", and {names} to register"));
            let summary = format!("{roles} to grant{}.", also.unwrap_or_default());
            return self.context.report(&plan, || format!("{}\n{summary}", describe(&plan)));
        }
        output::note(describe(&plan));
        let also = providers.map(|names| format!(" and register {names}")).unwrap_or_default();
        let what = format!("{roles}{also}");
        input::confirm(arguments.yes, &format!("Grant {what}?"), &format!("grant {what}")).await?;
        repair.apply(&mut plan).await?;
        let granted = counted(count(&plan, AssignmentState::Granted), "role");
        let registered = namespaces(&plan, RegistrationState::Registered);
        let also = registered.map(|names| format!(" and registered {names}")).unwrap_or_default();
        self.context.report(&plan, || {
            format!("Granted {granted}{also}. The changes can take some minutes to apply.")
        })
    }

    fn store_sign_in(&self, operator: &Operator) -> Result<()> {
        let fields =
            CREDENTIAL_FIELDS.into_iter().map(|name| (name, operator.credential.expose(name)));
        let fields: Value = fields.filter(|(_, value)| !value.is_empty()).collect();
        let role = Role::parse(CREDENTIAL_NAME, &self.context.registry)?;
        let item = Item::parse(&role, "oauth", fields.to_string().as_bytes())?;
        Vault::new(self.context.home()?).put(item)?;
        Ok(())
    }
}

fn count(plan: &Plan, state: AssignmentState) -> usize {
    plan.assignments.iter().filter(|assignment| assignment.state == state).count()
}

/// The resource providers in this state, if there are any.
fn namespaces(plan: &Plan, state: RegistrationState) -> Option<String> {
    let matching = plan.registrations.iter().filter(|registration| registration.state == state);
    output::join(matching.map(|registration| registration.namespace.to_owned()), ", ")
}

fn describe(plan: &Plan) -> String {
    let rows = plan.assignments.iter().map(|it| {
        let holder = format!("{} {}", it.holder, it.principal_id);
        [output::variant_name(&it.state), it.role.into(), holder, it.scope(), it.purpose.into()]
    });
    let mut lines = vec![output::table(["STATE", "ROLE", "HOLDER", "SCOPE", "EFFECT"], rows)];
    lines.extend(plan.deny_assignments.iter().flatten().map(|denial| {
        let who = if denial.is_system_protected { "Microsoft support" } else { "its owner" };
        format!(
            "The deny assignment `{}` on {} wins over any role; only {who} can remove it.",
            denial.name, denial.scope
        )
    }));
    lines.extend(plan.registrations.iter().filter_map(|it| {
        Some(format!("Whether {} is registered is unknown: {}", it.namespace, it.error.as_ref()?))
    }));
    let unknown = plan.deny_assignments_error.iter();
    lines.extend(unknown.map(|error| format!("The deny assignments are unknown: {error}")));
    lines.join("\n")
}
