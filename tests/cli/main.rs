//! The `newkind` command as a user runs it, on a tiny random model. No test needs a GPU or the network.

mod bad_input;
mod caching;
mod faults;
mod outputs;
mod project;
mod sources;
mod tiny_model;
