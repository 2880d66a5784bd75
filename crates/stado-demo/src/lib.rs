//! Stado's demo: a sweep on simulated vendors.
