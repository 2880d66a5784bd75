//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

use stado_core::gpu_cloud::Reach;
use stado_core::prelude::*;

use crate::config::is_name;
use crate::gateway::Listeners;
use crate::group::{Group, current_instance};
use crate::wire::{self, API, GpuClass, LogEntry};
use crate::{Config, descriptor, offers, order};

const BASE_URL: &str = "https://api.salad.com/api/public/organizations";
/// The list is not paged, and Salad documents this as its maximum length.
const FULL_LIST: usize = 100;
const LOG_AGE: Duration = Duration::from_hours(24);
/// The notes that keep a reference valid after the settings change.
const ORGANIZATION: &str = "organization";
const PROJECT: &str = "project";

/// The nodes of one SaladCloud project, each a container group of one replica.
#[derive(Debug)]
pub struct Salad {
    client: RestClient,
    config: Config,
    /// The catalogue as it was last read. Groups name their class by its id alone.
    classes: Mutex<Option<Arc<[GpuClass]>>>,
    listeners: Listeners,
}

impl Salad {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        let config = config.validated().map_err(|error| descriptor().invalid_config(error))?;
        descriptor().required("organization", &config.organization)?;
        descriptor().required("project", &config.project)?;
        Ok(Self {
            client: RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?,
            config,
            classes: Mutex::default(),
            listeners: Listeners::default(),
        })
    }

    fn reference(&self, name: &str) -> MachineRef {
        MachineRef::new(name)
            .with_note(ORGANIZATION, &self.config.organization)
            .with_note(PROJECT, &self.config.project)
    }

    /// The organization and the project that `node` is in.
    fn place<'a>(&'a self, node: &'a MachineRef) -> (&'a str, &'a str) {
        let noted = |key, configured| node.notes.get(key).unwrap_or(configured);
        (noted(ORGANIZATION, &self.config.organization), noted(PROJECT, &self.config.project))
    }

    /// A call to `path` under the container groups of `node`'s project.
    fn call(
        &self,
        name: &'static str,
        method: Method,
        node: &MachineRef,
        path: &[&str],
    ) -> Request {
        let (organization, project) = self.place(node);
        let path = [&[organization, "projects", project, "containers"], path].concat();
        self.client.request(name, method, &path)
    }

    async fn read_classes(&self) -> Result<Arc<[GpuClass]>> {
        let path = [&self.config.organization, "gpu-classes"];
        let request = self.client.get("list GPU classes", &path);
        let classes: Vec<GpuClass> = self.client.json(&request.select("items")).await?;
        Ok(self.classes.lock().insert(classes.into()).clone())
    }

    async fn classes(&self) -> Result<Arc<[GpuClass]>> {
        let known = self.classes.lock().clone();
        match known {
            Some(classes) => Ok(classes),
            None => self.read_classes().await,
        }
    }

    async fn project_groups(&self, node: &MachineRef) -> Result<Vec<Group>> {
        let request = self.call("list container groups", Method::GET, node, &[]);
        self.client.json(&request.select("items")).await
    }

    async fn read(&self, node: &MachineRef) -> Result<Option<Group>> {
        match self.client.json(&self.call(wire::READ, Method::GET, node, &[&node.id])).await {
            // A missing project and a missing group both return 404, so check the project's list.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(self.project_groups(node).await?.into_iter().find(|group| group.name == node.id))
            }
            read => read.map(Some),
        }
    }

    /// Converts groups to machines. The catalogue and the instances only add detail, so a failure
    /// to read them hides no machine.
    async fn machines(&self, groups: Vec<(MachineRef, Group)>) -> Vec<Machine> {
        let any_gpu = groups.iter().any(|(_, group)| group.class_id().is_some());
        let classes = if any_gpu { self.classes().await.ok() } else { None }.unwrap_or_default();
        let mut machines = Vec::new();
        let mut is_responding = true;
        for (node, group) in groups {
            // Without its instances a group's age proves no stock-out: it may have been
            // downloading.
            let mut instance = None;
            let mut timeout = Duration::MAX;
            if is_responding && group.is_starting_instance() {
                let path = [&node.id, "instances"];
                let request = self.call("list instances", Method::GET, &node, &path);
                match self.client.json(&request.select("instances")).await {
                    Ok(read) => {
                        instance = current_instance(read);
                        timeout = self.config.allocation_timeout;
                    }
                    Err(error) => is_responding = error.retry() == Retry::Never,
                }
            }
            let class = classes.iter().find(|class| Some(&class.id) == group.class_id());
            machines.push(group.to_machine(node, instance.as_ref(), class, timeout));
        }
        machines
    }

    async fn create(&self, request: &LaunchRequest, node: &MachineRef) -> Result<Group> {
        let script = order::packed_script(request)?;
        let offer = &request.offer;
        let classes = if offer.accelerator.is_some() { Some(self.classes().await?) } else { None };
        let class = classes.as_ref().map(|classes| {
            classes.iter().find(|class| class.name == offer.instance_type).ok_or_else(|| {
                descriptor().no_capacity(format!("the account is not sold {}", offer.instance_type))
            })
        });
        let body = order::body(request, &script, &self.config, class.transpose()?);
        let call = self.call(wire::CREATE, Method::POST, node, &[]).json(&body).launching();
        match self.client.json(&call.carrying(request.registry_login.as_ref())).await {
            Err(conflict) if conflict.kind() == wire::NAME_CONFLICT => {
                let read =
                    self.read(node).await.map_err(|e| e.with_retry(Retry::OutcomeUnknown))?;
                read.filter(|group| group.has_variables(&script.variables)).ok_or_else(|| {
                    let problem = format!(
                        "the name {} is taken, and a deleted group's is never freed; launch under \
                         a new name",
                        node.id
                    );
                    descriptor().unsupported(problem)
                })
            }
            created => created,
        }
    }
}

#[async_trait]
impl GpuCloud for Salad {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        Ok(offers::live(&self.config, &self.read_classes().await?))
    }

    /// Salad can drop a new group's autostart, so the launch is pending until the group deploys.
    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check(descriptor())?;
        let node = resume.cloned().unwrap_or_else(|| self.reference(&request.name));
        let group = match resume {
            Some(_) => self.read(&node).await?,
            None => Some(self.create(request, &node).await?),
        };
        let machine = match group {
            Some(group) if group.status() == "pending" => return Ok(Launch::Pending(node)),
            Some(group) if group.status() == "stopped" => {
                // Start it only on a later step, when the caller has the reference to release.
                if resume.is_some() {
                    let start = self.call(wire::START, Method::POST, &node, &[&node.id, "start"]);
                    self.client.send(&start).await?;
                }
                return Ok(Launch::Pending(node));
            }
            Some(group) => self.machines(vec![(node.clone(), group)]).await.pop(),
            None => None,
        };
        // If reads lag or the group was deleted, the caller's grace period decides.
        let unread = || Machine::new(node, &request.name, MachineState::Starting, "");
        Ok(Launch::Accepted(Box::new(machine.unwrap_or_else(unread))))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let Some(group) = self.read(machine).await? else { return Ok(None) };
        Ok(self.machines(vec![(machine.clone(), group)]).await.pop())
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let groups = self.project_groups(&self.reference("")).await?;
        if groups.len() == FULL_LIST {
            let problem = format!(
                "list container groups: the answer has {FULL_LIST}, the most that Salad lists, \
                 so some may be hidden; keep fewer in the project"
            );
            return Err(descriptor().unexpected(problem));
        }
        let groups = groups.into_iter().map(|group| (self.reference(&group.name), group));
        Ok(self.machines(groups.collect()).await)
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        self.listeners.close(&machine.id);
        let request = self.call(wire::DELETE, Method::DELETE, machine, &[&machine.id]);
        let known = self.client.send_if_found(&request).await?.is_some()
            || self.read(machine).await?.is_some();
        Ok(if known { Release::Pending(machine.clone()) } else { Release::Gone })
    }

    /// The list has been seen to omit a group whose create timed out, so this reads by name.
    async fn find(&self, name: &str) -> Result<Vec<Machine>> {
        let found = if is_name(name) { self.get(&self.reference(name)).await? } else { None };
        Ok(Vec::from_iter(found))
    }

    async fn reach(&self, machine: &Machine) -> Result<Reach> {
        let pending = || descriptor().not_yet(format!("{} has no gateway yet", machine.name));
        let gateway = machine.ssh.as_ref().ok_or_else(pending)?;
        self.listeners.reach(&machine.reference.id, gateway, &self.config)
    }

    async fn boot_log(&self, machine: &MachineRef) -> Result<String> {
        let now = Timestamp::now();
        let query = format!(
            "resource.labels.container_group_name = {} and resource.type = \"container\"",
            json!(machine.id)
        );
        let body = json!({
            "query": query,
            "start_time": format!("{:.3}", now - LOG_AGE),
            "end_time": format!("{now:.3}"),
            "page_size": 100,
            "sort_order": "desc",
        });
        let path = [self.place(machine).0, "log-entries"];
        let request = self.client.post("read logs", &path).json(&body);
        let entries: Vec<LogEntry> = self.client.json(&request.select("items")).await?;
        Ok(entries.into_iter().rev().filter_map(LogEntry::into_line).collect())
    }
}
