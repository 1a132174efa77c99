//! The flag `--only`.

use std::collections::BTreeSet;

use super::{Exit, sanitize::sanitize};
use crate::{
    model::names::counted,
    reconcile::{Choice, Outline},
};

#[derive(clap::Args)]
pub(super) struct Only {
    /// Only this document and its children, by any unique part of its record's name; repeat it, or use commas
    #[arg(long, env = "TOWLINE_ONLY", value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
}

impl Only {
    pub fn is_given(&self) -> bool {
        !self.only.is_empty()
    }

    /// Logs what each name stands for.
    pub fn choose(&self, outline: &Outline) -> Result<Choice, Exit> {
        if !self.is_given() {
            return Ok(Choice::All);
        }
        if outline.parents.is_empty() && !outline.gaps.is_empty() {
            return Err(Exit::Failed(sanitize(&outline.gaps.join("\n"))));
        }
        let named: Result<BTreeSet<_>, _> = self.only.iter().map(|word| outline.find(word)).collect();
        let mut chosen = BTreeSet::new();
        for record in named.map_err(|why| Exit::Usage(sanitize(&format!("--only: {why}"))))? {
            let below = outline.descendants(&record);
            match below.len() {
                0 => tracing::info!("only {record}"),
                count => tracing::info!("only {record}, with the {} below it", counted(count, "document")),
            }
            chosen.extend(below.into_iter().cloned());
            chosen.insert(record);
        }
        Ok(Choice::Only(chosen.into()))
    }
}
