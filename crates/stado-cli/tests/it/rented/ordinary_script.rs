//! A script that was not written for Stado, on rented machines.
