//! What is sent as the working folder.
