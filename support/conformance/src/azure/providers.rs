//! The registration of resource providers.

use axum::http::Method;
use axum::response::Response;
use serde_json::json;

use super::{Azure, Call, Quirk, failure};
use crate::server::reply;

impl Azure {
    fn is_registered(&self, namespace: &str) -> bool {
        self.quirk != Quirk::NewSubscription || self.books().registered.contains(namespace)
    }

    pub(super) fn provider(&self, namespace: &str) -> Response {
        let state = if self.is_registered(namespace) { "Registered" } else { "NotRegistered" };
        reply(200, json!({"namespace": namespace, "registrationState": state}))
    }

    pub(super) fn register(&self, namespace: &str) -> Response {
        self.books().registered.insert(namespace.to_owned());
        self.provider(namespace)
    }

    /// The refusal of a call that makes a machine, while a provider that it needs is unregistered.
    pub(super) fn unregistered(&self, call: &Call, path: &[&str]) -> Option<Response> {
        if call.method != Method::PUT || !matches!(path, [.., "virtualMachines", _]) {
            return None;
        }
        let mut needed = ["Microsoft.Compute", "Microsoft.Network"].into_iter();
        let namespace = needed.find(|namespace| !self.is_registered(namespace))?;
        let words = format!("The subscription is not registered to use namespace '{namespace}'.");
        Some(failure(409, "MissingSubscriptionRegistration", &words))
    }
}
