//! Each vendor's HTTP dialect over the simulated vendor.
