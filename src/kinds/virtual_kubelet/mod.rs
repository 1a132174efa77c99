//! A VirtualKubelet, which runs a virtual node.

pub(crate) mod controller;
pub(crate) mod objects;
