//! Checkpoints, reruns and large results on rented machines.
