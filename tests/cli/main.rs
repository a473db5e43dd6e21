//! The `newkind` command as a user runs it, on a tiny random model. No test needs a GPU or the network.

mod bad_input;
mod browser;
mod caching;
mod export;
mod faults;
mod label_files;
mod outputs;
mod predict;
mod project;
mod report;
mod sources;
mod tiny_model;
