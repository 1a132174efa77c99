//! An Image, which is built and pushed.

pub(crate) mod build;
pub(crate) mod controller;
pub(crate) mod objects;
