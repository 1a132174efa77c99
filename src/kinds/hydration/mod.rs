//! A ManifestSync with `destRepo`, which proposes what it renders as a pull request.

pub(crate) mod controller;
pub(crate) mod publish;
