//! Builds one vendor's policy and adapter from its settings and its credential.

use std::sync::Arc;

use stado_config::{CredentialStore, Profile};
use stado_core::marketplace;
use stado_core::registry::Admitted;
use stado_core::settings::ProviderSettings;
use stado_engine::startup::Route;
use stado_engine::{ConfigError, VendorPolicy};

use super::Settings;
use crate::Result;
use crate::providers::Adapter;
use crate::providers::accounts::{account_digest, digest};

pub(super) struct CachedAdapter {
    pub settings: ProviderSettings,
    pub adapter: Option<Arc<Adapter>>,
}

impl Settings {
    pub(super) fn vendor_policy(
        &mut self,
        admitted: &Admitted,
        current: Result<ProviderSettings, ConfigError>,
        route: &Result<Route, ConfigError>,
    ) -> VendorPolicy {
        let descriptor = admitted.descriptor();
        let last_good = || self.cached.get(descriptor.id).map(|cached| cached.settings.clone());
        let settings = current.clone().or_else(|problem| last_good().ok_or(problem));
        let account = match &settings {
            Ok(settings) => self.build_adapter(admitted, settings),
            Err(problem) => Err(problem.clone()),
        };
        let settings = settings.unwrap_or_default();
        let route = route.as_ref().ok().map(|route| (&route.address, &route.agent_build));
        let Profile { machines, coordinator, .. } = &self.profile;
        let boot = (&settings.values, route, coordinator.listen, machines.boot_timeout);
        let ssh_user =
            descriptor.ssh_user_setting.and_then(|key| settings.values.get(key)?.as_str());
        let host = settings.values.get(marketplace::HOST_SETTING).filter(|_| descriptor.sells);
        let metadata_service = settings.common.identity_endpoint.address(descriptor);
        VendorPolicy {
            descriptor,
            metadata_service,
            ssh_user: ssh_user.unwrap_or(descriptor.ssh_user).to_owned(),
            sold_host: host.and_then(|host| host.as_str()).map(str::to_lowercase),
            offers: settings.offers(descriptor).unwrap_or_else(|_| descriptor.offers.clone()),
            account,
            misconfigured: (self.profile.retention_notice(descriptor.id).map(ConfigError::new))
                .or(current.err())
                .or_else(|| self.credentials.current(descriptor).refusal().map(ConfigError::new)),
            boot_settings: digest(&boot),
            launch_interval: settings.common.launch_interval.unwrap_or(descriptor.launch_interval),
        }
    }

    /// Rebuilds the adapter if its settings or credential have changed, and returns its account. A
    /// failure is retried at the next reload.
    fn build_adapter(
        &mut self,
        admitted: &Admitted,
        settings: &ProviderSettings,
    ) -> Result<String, ConfigError> {
        let descriptor = admitted.descriptor();
        let earlier = self
            .cached
            .insert(descriptor.id, CachedAdapter { settings: settings.clone(), adapter: None });
        let store = self.credentials.store();
        let advice = match self.profile.credential_store {
            CredentialStore::Builtin | CredentialStore::Skarbiec => "",
            CredentialStore::Env => {
                ", then run `stado coordinator stop`, since a running coordinator keeps the \
                 environment that it started in"
            }
        };
        let credential = self.credentials.current(descriptor).credential;
        let account = account_digest(descriptor, settings, &credential);
        let account = account.map_err(|problem| ConfigError::new(format!("{problem}{advice}")))?;
        let unchanged =
            earlier.filter(|cached| cached.settings == *settings).and_then(|cached| cached.adapter);
        let adapter = match unchanged.filter(|old| old.account == account && old.logins == *store) {
            Some(adapter) => adapter,
            None => {
                let provider = admitted.build(settings, Arc::new(credential));
                let provider = provider.map_err(ConfigError::new)?;
                let image = settings
                    .values
                    .get("image")
                    .and_then(|image| image.as_str())
                    .map(str::to_owned);
                Arc::new(Adapter::new(provider, account.clone(), image, store.clone()))
            }
        };
        self.cached.entry(descriptor.id).and_modify(|cached| cached.adapter = Some(adapter));
        Ok(account)
    }
}
