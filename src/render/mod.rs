//! From a snapshot's files to objects.
//!
//! A render blocks, and does no network I/O. It is given remote bases and files in `Remotes`, and charts, capabilities
//! and image digests in `Lookups`. If it asks for something that is not there, it is void and runs no further program.

mod context;
mod download;
mod env;
mod folder;
mod helm;
mod inputs;
mod kustomize;
mod limits;
mod lookups;
mod manifests;
mod memo;
mod pin;
mod remotes;
pub(crate) mod sops;
mod unread;

pub(crate) use context::{Output, Parts, Reader, RenderContext, RenderSources, Rendered};
pub(crate) use env::{Purpose, RenderEnv};
pub(crate) use folder::render;
pub(crate) use helm::pull_chart;
pub(crate) use inputs::{Inputs, Place};
pub(crate) use kustomize::NAMES as KUSTOMIZATION_NAMES;
pub(crate) use lookups::{LookupError, Lookups, chart_key};
pub(crate) use pin::{Pinned, Pinner, Pins};
pub(crate) use remotes::{Content, FetchError, Fetched, Remotes, SourceId};
pub(crate) use unread::unread_formats;
