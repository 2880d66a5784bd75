//! The providers of this build. Each is named here even when its feature is off, so that it is
//! refused with the feature to enable.

use stado_core::registry::Registry;

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    cfg_select! {
        feature = "lambda" => registry.add(stado_lambda::descriptor(), stado_lambda::build),
        _ => registry.add_left_out("lambda", &["lambda-labs"]),
    }
    cfg_select! {
        feature = "runpod" => registry.add(stado_runpod::descriptor(), stado_runpod::build),
        _ => registry.add_left_out("runpod", &[]),
    }
    cfg_select! {
        feature = "salad" => registry.add(stado_salad::descriptor(), stado_salad::build),
        _ => registry.add_left_out("salad", &["saladcloud"]),
    }
    cfg_select! {
        feature = "vast-rental" => {
            registry.add(stado_vast_rental::descriptor(), stado_vast_rental::build)
        }
        _ => registry.add_left_out("vast-rental", &[]),
    }
    registry
}
