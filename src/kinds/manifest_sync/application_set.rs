//! The render of an ApplicationSet: its generators, given the repositories that they read.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use crate::{
    document::{ApplicationSet, ManifestSync},
    import::argocd::{Repositories, Repository, Set},
    model::{Object, json::text, marks::PruneRule},
    render::{Listing, RenderContext, Rendered},
};

pub(super) fn applications(context: &RenderContext, spec: &ManifestSync, imported: &ApplicationSet) -> Rendered {
    let document = context.document;
    let secrets = &document.secrets;
    let error = |why: String| vec![document.item.diagnostic(&[], secrets.scrub(&why))];
    let set = Set { spec: &imported.spec, clusters: &imported.clusters, namespace: &document.id.namespace, secrets };
    let mut sources = Sources { context, spec, imported, opened: BTreeMap::new() };
    let mut objects = Vec::new();
    for application in set.generate(&mut sources).map_err(error)? {
        let name = text(&application["metadata"]["name"]);
        let object = Object::new(&application, document.item.origin());
        let mut object = object.map_err(|malformed| error(format!("spec.template: {name}: {}", malformed.message)))?;
        if set.never_deletes() {
            object.rules.prune = PruneRule::Never;
        }
        objects.push(Arc::new(object).with_secrets(secrets));
    }
    Ok(objects)
}

struct Sources<'a> {
    context: &'a RenderContext<'a>,
    spec: &'a ManifestSync,
    imported: &'a ApplicationSet,
    opened: BTreeMap<Repository, Listing<'a>>,
}

impl<'a> Sources<'a> {
    fn open(&mut self, repository: &Repository) -> Result<&mut Listing<'a>, String> {
        match self.opened.entry(repository.clone()) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(place) => {
                let mut all = self.imported.repositories.iter();
                let found = all.find(|it| it.url == repository.url && it.revision == repository.revision).ok_or(
                    "its `repoURL` or `revision` comes from another `git` generator; write it out, or take it from a `list`",
                )?;
                Ok(place.insert(Listing::open(self.context, self.spec, found.source_repo.as_ref())?))
            }
        }
    }
}

impl Repositories for Sources<'_> {
    fn folders(&mut self, repository: &Repository, pattern: &str) -> Result<Vec<String>, String> {
        self.open(repository)?.folders(pattern)
    }

    fn files(&mut self, repository: &Repository, pattern: &str) -> Result<Vec<String>, String> {
        self.open(repository)?.files(pattern)
    }

    fn read(&mut self, repository: &Repository, path: &str) -> Result<Vec<u8>, String> {
        self.open(repository)?.read(path)
    }
}
