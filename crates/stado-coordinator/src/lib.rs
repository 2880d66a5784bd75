//! Runs Stado's engine: provider arms, the HTTP API and the agent link.
