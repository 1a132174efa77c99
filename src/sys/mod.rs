//! What any program needs from its system: an HTTP client, credential files, programs, tasks and memory.

pub(crate) mod allocator;
pub(crate) mod credential_file;
#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod net;
pub(crate) mod random;
pub(crate) mod task;
pub(crate) mod tool;
