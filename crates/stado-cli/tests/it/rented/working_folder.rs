//! What a rented machine is sent as the working folder.
