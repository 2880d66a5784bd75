//! Stado's decisions: planner, reaper and the startup script.
