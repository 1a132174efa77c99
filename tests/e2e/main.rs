//! The built binary against a real API server and a real git server. `harness` says how to write a test.

mod adoption;
mod applying;
mod chart_repositories;
mod commit_statuses;
mod contract;
mod daemon;
mod dead_ends;
mod drift;
mod editors;
#[cfg(target_os = "linux")]
mod faults;
mod fleet;
mod fleet_access;
mod foreign_marks;
mod git;
mod git_auth;
mod github_app;
mod harness;
mod helm;
mod holds;
mod hooks;
mod hydration;
mod image;
mod install;
mod isolation;
mod keeping;
mod kustomize;
mod leases;
mod like_kubectl;
mod limits;
mod managed_service;
mod merging;
mod monitoring;
mod node_pool;
mod objects;
mod order;
mod ownership;
mod page;
mod pausing;
mod pinning;
mod preview;
mod pruning;
mod pull_requests;
mod reading;
#[cfg(target_os = "linux")]
mod renderer_lifetime;
#[cfg(target_os = "linux")]
mod renderer_limits;
mod replacing;
mod replica_set;
mod saved;
mod secrets;
mod shared_watches;
#[cfg(target_os = "linux")]
mod soak;
mod sops;
mod sources;
mod strays;
mod sync;
mod tenancy;
mod terminal;
mod validating;
mod virtual_kubelet;
mod webhooks;
