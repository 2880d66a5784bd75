//! Stado's operator tasks: quota and inventory.
