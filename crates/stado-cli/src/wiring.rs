//! The providers of this build. Each is named here even when its feature is off, so that it is
//! refused with the feature to enable.

use stado_core::registry::Registry;

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    cfg_select! {
        feature = "lambda" => registry.add(stado_lambda::descriptor(), stado_lambda::build),
        _ => registry.add_left_out("lambda", &["lambda-labs"]),
    }
    registry
}
