//! The keys that container vendors give to machines, each good for ending that one machine.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::http::HeaderMap;
use stado_sim::{Api, Vendor};

use crate::lock;
use crate::server::bearer;

/// The key of the machine with this id in the vendor's books.
pub fn own_key(id: &str) -> String {
    format!("own-key-of-{id}")
}

#[derive(Clone)]
pub(crate) struct Keys {
    vendor: Vendor,
    /// The access of the account that launched each machine, by the machine's id.
    launchers: Arc<Mutex<BTreeMap<String, Api>>>,
}

impl Keys {
    pub(crate) fn new(vendor: &Vendor) -> Self {
        Self { vendor: vendor.clone(), launchers: Arc::default() }
    }

    pub(crate) fn issue(&self, id: &str, launcher: &Api) {
        lock(&self.launchers).insert(id.to_owned(), launcher.clone());
    }

    /// The access of an account's key.
    pub(crate) fn api(&self, headers: &HeaderMap) -> Api {
        self.vendor.api(bearer(headers))
    }

    /// The access of an account's key, or of the own key of the machine `id`.
    pub(crate) fn api_to_end(&self, id: &str, headers: &HeaderMap) -> Api {
        let own = lock(&self.launchers).get(id).filter(|_| bearer(headers) == own_key(id)).cloned();
        own.unwrap_or_else(|| self.api(headers))
    }
}
