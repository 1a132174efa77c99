//! From a snapshot's files to objects. Everything here blocks.

mod download;
mod folder;
mod helm;
mod inputs;
mod job;
mod kustomize;
mod limits;
mod manifests;
mod pin;
mod remotes;
pub(crate) mod sops;
mod unread;
mod workshop;

pub(crate) use folder::render;
pub(crate) use inputs::{Inputs, Place};
pub(crate) use job::{Job, Parts, Reader, Rendered};
pub(crate) use kustomize::NAMES as KUSTOMIZATION_NAMES;
pub(crate) use pin::{Pinned, Pinner, Pins};
pub(crate) use remotes::{Content, FetchError, Fetched, Remotes, SourceId};
pub(crate) use unread::unread_formats;
pub(crate) use workshop::{Purpose, Workshop};
