//! The providers of this build. Each is named here even when its feature is off, so that it is
//! refused with the feature to enable.

use stado_core::registry::Registry;

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    macro_rules! wire {
        ($id:literal, $adapter:ident $(, $alias:literal)*) => {
            cfg_select! {
                feature = $id => {
                    let vendor = $adapter::descriptor();
                    debug_assert_eq!((vendor.id, vendor.aliases), ($id, &[$($alias),*][..]));
                    registry.add(vendor, $adapter::build);
                }
                _ => registry.add_left_out($id, &[$($alias),*]),
            }
        };
    }
    wire!("arkane", stado_arkane, "arkane-cloud");
    wire!("aws", stado_aws);
    wire!("azure", stado_azure);
    wire!("box", stado_box);
    wire!("crusoe", stado_crusoe);
    wire!("cudo", stado_cudo, "cudo-compute");
    wire!("gcp", stado_gcp);
    wire!("hyperstack", stado_hyperstack);
    wire!("lambda", stado_lambda, "lambda-labs");
    wire!("latitude", stado_latitude, "latitude-sh");
    wire!("nebius", stado_nebius);
    wire!("oblivus", stado_oblivus);
    wire!("oracle", stado_oracle, "oci");
    wire!("runpod", stado_runpod);
    wire!("salad", stado_salad, "saladcloud");
    wire!("scaleway", stado_scaleway);
    wire!("vast", stado_vast);
    wire!("vast-rental", stado_vast_rental);
    wire!("voltage-park", stado_voltage_park, "voltagepark");
    wire!("vultr", stado_vultr);
    registry
}
