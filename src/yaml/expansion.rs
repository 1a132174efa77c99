//! The limit on what aliases add to many files together. Each small file could otherwise take all that a file may.

/// Twice what one file may have.
const MAX_NODES: usize = 4_000_000;
const MAX_TEXT_BYTES: usize = 128 << 20;
const FREE_TEXT_FOR_EACH_BYTE: usize = 10;

pub(crate) const TOO_EXPANDED: &str = "the aliases of this file and those read before it exceed the limit of \
    4 million YAML nodes or 128 MiB of text; make them copy less";

/// What aliases have added to some files, beyond what is in proportion to each file's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Expansion {
    pub(super) nodes: usize,
    pub(super) bytes: usize,
}

impl Expansion {
    /// What does not count in a file of this size, so that any number of files may use aliases in the usual way.
    pub(super) fn free_in(file_bytes: usize) -> Self {
        Self { nodes: file_bytes, bytes: file_bytes * FREE_TEXT_FOR_EACH_BYTE }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { nodes: self.nodes + other.nodes, bytes: self.bytes + other.bytes }
    }

    pub fn beyond(self, other: Self) -> Self {
        Self { nodes: self.nodes.saturating_sub(other.nodes), bytes: self.bytes.saturating_sub(other.bytes) }
    }

    pub fn is_over_limit(self) -> bool {
        self.nodes > MAX_NODES || self.bytes > MAX_TEXT_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::{check_limits_among, read_among};

    #[test]
    fn only_aliases_out_of_proportion_to_their_file_count_towards_the_limit() {
        let copies = |count: usize| format!("a: &a [{}]\nb: [{}]\n", "1, ".repeat(100), "*a, ".repeat(count));
        let full = Expansion { nodes: MAX_NODES, bytes: MAX_TEXT_BYTES };
        for (text, expected) in [(copies(3), None), (copies(10), Some((2, TOO_EXPANDED)))] {
            let mut of_read = full;
            let mut of_check = full;
            let error = read_among(text.as_bytes(), &mut of_read).remove(0).err();
            assert_eq!(error.as_ref().map(|it| (it.position.line, it.message.as_str())), expected);
            assert_eq!(check_limits_among(text.as_bytes(), &mut of_check).err(), error);
            assert_eq!([of_read.is_over_limit(), of_check.is_over_limit()], [expected.is_some(); 2]);
        }
    }
}
