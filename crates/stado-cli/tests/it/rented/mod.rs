//! Jobs on simulated rented machines.
