//! From a snapshot's files to objects.
//!
//! A render blocks, and does no network I/O. It is given remote bases and files in `Remotes`, and charts, image digests
//! and all that it reads of a cluster in `Lookups`. If it asks for something that is not there, it is void and runs no further program.

mod application;
mod argocd_login;
mod cluster_data;
mod context;
mod copies;
mod download;
mod earlier;
mod env;
mod files_read;
mod folder;
mod for_each;
mod helm;
mod ignored;
mod inline;
mod inputs;
mod isolation;
mod kustomize;
mod limits;
mod listing;
mod lookups;
mod manifests;
mod memo;
mod overlaid;
mod overlay;
mod pin;
mod reader;
mod remotes;
pub(crate) mod sops;
mod source_trees;
mod submodules;
mod unread;
mod verify;

pub(crate) use cluster_data::ClusterInputs;
pub(crate) use context::{Output, Parts, RenderContext, RenderSources, Rendered};
pub(crate) use earlier::{ClusterValues, Earlier};
pub(crate) use env::{Assumed, Purpose, RenderEnv};
pub(crate) use folder::render;
pub(crate) use helm::pull_chart;
pub(crate) use inputs::{Inputs, Place};
pub(crate) use isolation::{Isolation, NOT_REACHED, Reached};
pub(crate) use kustomize::NAMES as KUSTOMIZATION_NAMES;
pub(crate) use listing::Listing;
pub(crate) use lookups::{LookupError, Lookups, Reading, Right, SignedArtifact, chart_key};
pub(crate) use pin::{Pinned, Pinner, Pins};
pub(crate) use reader::Reader;
pub(crate) use remotes::{Content, FetchError, Fetched, Remotes, SourceId};
pub(crate) use source_trees::SourceTrees;
pub(crate) use unread::unread_formats;
