//! Running `jsonnet` on a copy of the files that a program imports.
//!
//! Each import is rewritten to lead straight to its copy, or to an error, so the program looks for no file itself.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{Source, imports};
use crate::{
    document::{JsonnetOptions, items},
    model::{
        Diagnostic, Position,
        json::{self, for_yaml_parser, text},
    },
    render::{
        Rendered,
        kustomize::{relative, resolve},
        manifests,
    },
    source::{EntryKind, ReadError, join},
    sys::tool::{self, Run, Scratch},
    yaml,
};

const MOST_FILES: usize = 10_000;
const MOST_BYTES: usize = 128 << 20;
/// For a file that is imported as text, which must not be rewritten though it may be imported as code too.
const AS_TEXT: &str = ".as-text-for-towline";

struct Stage<'a> {
    source: &'a Source<'a>,
    /// Searched in order, after the folder of the importing file.
    libraries: Vec<String>,
    files: BTreeMap<String, Vec<u8>>,
    /// The files of code whose imports are not followed yet.
    pending: Vec<String>,
    bytes: usize,
}

pub(super) fn render(source: &Source, options: &JsonnetOptions, path: &str, bytes: &[u8]) -> Rendered {
    let mut libraries = Vec::new();
    for library in options.libs.iter().rev() {
        let outside = || source.error(format!("directory.jsonnet.libs: {library}: {}", ReadError::Outside));
        libraries.push(resolve("", library.trim_start_matches('/')).ok_or_else(outside)?);
    }
    libraries.push(source.path.clone());
    let mut stage = Stage { source, libraries, files: BTreeMap::new(), pending: Vec::new(), bytes: 0 };
    let failed = |why: String| vec![Diagnostic::in_file(source.name(path), why)];
    stage.add(path.into(), bytes.into(), true).map_err(failed)?;
    let mut args = Vec::new();
    for (flag, variables) in [("ext", &options.ext_vars), ("tla", &options.tlas)] {
        for variable in variables {
            // By a file, since any process can read another's arguments.
            let file = join(&source.path, &format!(".variable-{}-for-towline", args.len()));
            stage.add(file.clone(), source.expand(&variable.value)?.into(), variable.code).map_err(failed)?;
            args.push(format!("--{flag}-{}-file", if variable.code { "code" } else { "str" }));
            args.push(format!("{}=./{file}", variable.name));
        }
    }
    while let Some(file) = stage.pending.pop() {
        stage.follow(&file).map_err(|diagnostic| vec![diagnostic])?;
    }
    source.context.require_complete().map_err(|error| failed(error.into()))?;
    let output = run(&stage.files, &args, path).map_err(|error| vec![explain(source, &stage.files, path, &error)])?;
    objects(&source.name(path), &output)
}

fn run(files: &BTreeMap<String, Vec<u8>>, args: &[String], path: &str) -> Result<Vec<u8>, tool::Error> {
    let unwritable = |error| tool::Error::Start("jsonnet", error);
    let scratch = Scratch::new().map_err(unwritable)?;
    files.iter().try_for_each(|(path, bytes)| scratch.write(path, bytes)).map_err(unwritable)?;
    Run::new("jsonnet", &scratch)?.args(args).args(["--", &format!("./{path}")]).output()
}

impl Stage<'_> {
    fn add(&mut self, path: String, bytes: Vec<u8>, is_code: bool) -> Result<(), String> {
        self.bytes += bytes.len();
        if self.bytes > MOST_BYTES || self.files.len() >= MOST_FILES {
            return Err("its imports are over the limit of 10,000 files or 128 MiB; import less".into());
        }
        self.pending.extend(is_code.then(|| path.clone()));
        self.files.insert(path, bytes);
        Ok(())
    }

    fn follow(&mut self, file: &str) -> Result<(), Diagnostic> {
        let name = self.source.name(file);
        let bytes = self.files.get(file).cloned().unwrap_or_default();
        let code = yaml::decode(&bytes).map_err(|error| Diagnostic::at(&name, error.position, error.message))?;
        let at = |offset: usize, why: &str| Diagnostic::at(&name, position(&code[..offset]), why);
        let folder = file.rsplit_once('/').map_or("", |(folder, _)| folder);
        let mut rewritten = String::new();
        let mut done = 0;
        for import in imports::find(&code).map_err(|(offset, why)| at(offset, why))? {
            let staged = self.import(folder, import.path, import.keyword == "import");
            rewritten += &code[done..import.span.start];
            // An import that is never evaluated need not exist.
            rewritten += &match staged.map_err(|why| at(import.span.start, &why))? {
                Some(staged) => format!("{} {}", import.keyword, Value::from(relative(folder, &staged))),
                None => {
                    let advice = "correct it, or add its folder to directory.jsonnet.libs";
                    format!(
                        "error {}",
                        Value::from(format!("the repository has no {} to import; {advice}", import.path))
                    )
                }
            };
            // Lines keep their numbers.
            rewritten.extend(code[import.span.clone()].matches('\n'));
            done = import.span.end;
        }
        self.files.insert(file.into(), (rewritten + &code[done..]).into());
        Ok(())
    }

    /// Where the file is staged. `None` if the repository has none.
    fn import(&mut self, folder: &str, reference: &str, is_code: bool) -> Result<Option<String>, String> {
        let folders = [folder].into_iter().chain(self.libraries.iter().map(String::as_str));
        let paths: Vec<_> = folders.filter_map(|folder| resolve(folder, reference)).collect();
        for path in paths {
            let unreadable = |error: ReadError| format!("{path}: {error}");
            let found = self.source.reader.find(&path).map_err(unreadable)?;
            let Some(found) = found.filter(|found| found.entry.kind == EntryKind::File) else { continue };
            if path.ends_with("-for-towline") {
                return Err(format!("towline uses names such as {path} itself; rename that file"));
            }
            let staged = if is_code { path.clone() } else { format!("{path}{AS_TEXT}") };
            if !self.files.contains_key(&staged) {
                self.add(staged.clone(), self.source.reader.read(found.entry).map_err(unreadable)?, is_code)?;
            }
            return Ok(Some(staged));
        }
        Ok(None)
    }
}

fn position(before: &str) -> Position {
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count();
    Position { line: before.matches('\n').count() as u32 + 1, column: column as u32 + 1 }
}

/// The program's first line, at the first place that it names.
fn explain(source: &Source, files: &BTreeMap<String, Vec<u8>>, path: &str, error: &tool::Error) -> Diagnostic {
    let tool::Error::Failed(_, words) = error else { return Diagnostic::in_file(source.name(path), error.to_string()) };
    let message = format!("jsonnet: {}", words.lines().next().unwrap_or_default());
    let place = words.split_whitespace().find_map(|word| {
        let (file, rest) = word.split_once(':')?;
        let file = resolve("", file).filter(|file| files.contains_key(file))?;
        let mut numbers = rest.trim_start_matches('(').split([':', '-', ')']).map(|number| number.parse().ok());
        Some((file, Position { line: numbers.next()??, column: numbers.next()?? }))
    });
    match place {
        Some((file, position)) => Diagnostic::at(source.name(&file), position, message),
        None => Diagnostic::in_file(source.name(path), message),
    }
}

/// The output is one object, or an array of them.
fn objects(name: &str, output: &[u8]) -> Rendered {
    let failed = |why: String| vec![Diagnostic::in_file(name, why)];
    let values = match json::parse(output).map_err(|error| failed(format!("its output cannot be read: {error}")))? {
        Value::Array(values) => values,
        value => vec![value],
    };
    let mut objects = Vec::new();
    for value in values.iter().filter(|value| !value.is_null()) {
        if text(&value["kind"]).is_empty() {
            return Err(failed(
                "it must give an object with a `kind`, or an array of them; name a library .libsonnet".into(),
            ));
        }
        for item in items(name, for_yaml_parser(value).as_bytes()) {
            let object = item.and_then(|item| manifests::object(&item, false));
            let unplaced = |it: Diagnostic| failed(format!("a {} that it gives: {}", text(&value["kind"]), it.message));
            if let Some(mut object) = object.map_err(unplaced)? {
                object.origin.position = None;
                objects.push(Arc::new(object));
            }
        }
    }
    Ok(objects)
}
