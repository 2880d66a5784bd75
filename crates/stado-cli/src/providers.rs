//! Registers the providers of this build. A provider whose feature is off is still named, so that
//! the error can name the feature to enable.

use stado_core::registry::Registry;

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    macro_rules! register {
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
    register!("arkane", stado_arkane, "arkane-cloud");
    register!("aws", stado_aws);
    register!("azure", stado_azure);
    register!("box", stado_box);
    register!("crusoe", stado_crusoe);
    register!("cudo", stado_cudo, "cudo-compute");
    register!("gcp", stado_gcp);
    register!("hyperstack", stado_hyperstack);
    register!("lambda", stado_lambda, "lambda-labs");
    register!("latitude", stado_latitude, "latitude-sh");
    register!("nebius", stado_nebius);
    register!("oblivus", stado_oblivus);
    register!("oracle", stado_oracle, "oci");
    register!("runpod", stado_runpod);
    register!("salad", stado_salad, "saladcloud");
    register!("scaleway", stado_scaleway);
    register!("vast", stado_vast);
    register!("vast-rental", stado_vast_rental);
    register!("voltage-park", stado_voltage_park, "voltagepark");
    register!("vultr", stado_vultr);
    registry
}
