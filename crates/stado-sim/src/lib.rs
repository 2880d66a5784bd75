//! A simulated GPU vendor, and the behaviour suite for Stado's adapters.
