//! The limits on what templates may do.

use std::sync::atomic::{AtomicUsize, Ordering};

use gotmpl::Value;

/// For one value, and for what one template prints.
pub(super) const LONGEST: usize = 1 << 20;
/// What a value costs beside its text.
pub(super) const NODE: usize = 16;
/// What a call or a turn of a loop costs.
pub(super) const STEP: usize = 128;
/// About a second. It also bounds memory, since all that is made is charged.
const MOST_WORK: usize = 128 << 20;
const DEEPEST: usize = 50;

/// Work, counted roughly in bytes that are read or written.
#[derive(Default)]
pub(in crate::import) struct Budget(AtomicUsize);

impl Budget {
    pub fn spend(&self, work: usize) -> Result<(), String> {
        let spent = self.0.load(Ordering::Relaxed).saturating_add(work);
        self.0.store(spent, Ordering::Relaxed);
        if spent > MOST_WORK {
            return Err(
                "the templates are over the limit of 128 MiB of work; shorten their loops, or split the set".into()
            );
        }
        Ok(())
    }

    /// Lists and maps share their parts, so one can be far larger than the work that made it.
    pub(super) fn charge(&self, value: &Value) -> Result<usize, String> {
        let mut size = 0;
        measure(value, 0, &mut size)?;
        self.spend(size)?;
        Ok(size)
    }
}

fn measure(value: &Value, depth: usize, size: &mut usize) -> Result<(), String> {
    if depth > DEEPEST {
        return Err(format!("a value is nested over the limit of {DEEPEST} levels; flatten it"));
    }
    *size += NODE + value.as_str().map_or(0, str::len);
    fits(*size)?;
    match value {
        Value::List(items) => items.iter().try_for_each(|item| measure(item, depth + 1, size)),
        Value::Map(map) => map.iter().try_for_each(|(key, item)| {
            *size += key.len();
            measure(item, depth + 1, size)
        }),
        _ => Ok(()),
    }
}

/// For a function to ask before it makes something that may be much larger than its arguments.
pub(super) fn fits(size: usize) -> Result<(), String> {
    if size > LONGEST { Err(too_long()) } else { Ok(()) }
}

pub(super) fn too_long() -> String {
    "a text or a list is over the limit of 1 MiB; make it smaller".into()
}
