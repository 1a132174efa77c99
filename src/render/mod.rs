//! From a snapshot's files to objects. Everything here blocks.

mod context;
mod download;
mod env;
mod folder;
mod helm;
mod inputs;
mod kustomize;
mod limits;
mod manifests;
mod pin;
mod remotes;
pub(crate) mod sops;
mod unread;

pub(crate) use context::{Parts, Reader, RenderContext, Rendered};
pub(crate) use env::{Purpose, RenderEnv};
pub(crate) use folder::render;
pub(crate) use inputs::{Inputs, Place};
pub(crate) use kustomize::NAMES as KUSTOMIZATION_NAMES;
pub(crate) use pin::{Pinned, Pinner, Pins};
pub(crate) use remotes::{Content, FetchError, Fetched, Remotes, SourceId};
pub(crate) use unread::unread_formats;
