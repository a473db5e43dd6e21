//! The `newkind` command as a user runs it, on a tiny random model. No test needs the network, and only
//! those of a CUDA build need a GPU.

mod bad_input;
mod browser;
mod caching;
#[cfg(feature = "cuda")]
mod cuda;
mod devices;
mod export;
mod faults;
mod formats;
mod hub;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod injected;
mod label_files;
mod library;
mod limits;
mod methods;
mod outputs;
mod ownership;
mod predict;
mod project;
mod report;
mod run_folders;
mod shards;
mod sources;
mod staleness;
mod sweep;
mod tables;
mod tiny_model;
mod trial;
