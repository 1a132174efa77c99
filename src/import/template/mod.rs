//! Go's templates, with those of sprig's functions that give the same result every time.
//!
//! There is no clock. Each step is charged to the engine's `Budget`, so a template fails or succeeds alike everywhere.

mod budget;
mod collections;
mod conversions;
mod functions;
mod metered;
mod patterns;
mod strings;
#[cfg(test)]
mod tests;
mod values;

use std::{cell::RefCell, collections::HashMap, fmt, rc::Rc, sync::Arc};

pub(super) use budget::Budget;
use budget::{LONGEST, too_long};
use functions::Shared;
use gotmpl::{MissingKey, Template, TemplateError, parse::Parser};
pub(super) use strings::normalize;

use crate::model::{Secrets, lock};

/// The parser keeps a token for each word.
const LONGEST_SOURCE: usize = 256 << 10;
const MOST_ELSE_IFS: usize = 100;
/// The name of the tree that is outside every `define`.
const MAIN: &str = "\0";

/// What a key that a map lacks gives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Missing {
    NoValue,
    /// That is "" in a map of strings, and otherwise no value.
    Zero,
    Error,
}

/// What a template reads as `.`.
pub(super) struct Data {
    root: gotmpl::Value,
    text_maps: Vec<gotmpl::Value>,
}

impl Data {
    /// `text_maps` are the paths of the maps that Go types as holding only strings, where `index` gives "" for no entry.
    pub fn new(map: &serde_json::Map<String, serde_json::Value>, text_maps: &[&[&str]]) -> Self {
        let root = values::from_json_map(map);
        let at = |path: &&[&str]| path.iter().try_fold(&root, |map, key| map.field(key)).cloned();
        Self { text_maps: text_maps.iter().filter_map(at).collect(), root }
    }
}

/// As Go's `%v` prints what it has read from JSON.
pub(super) fn printed(value: &serde_json::Value) -> String {
    values::printed(&values::from_json(value))
}

#[derive(Debug)]
pub(super) struct Failure {
    pub message: String,
    pub is_missing_key: bool,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, is_missing_key: false }
    }
}

impl From<TemplateError> for Failure {
    fn from(error: TemplateError) -> Self {
        match error {
            TemplateError::MissingKey { key } => Self {
                message: format!("there is no parameter `{key}`; correct it, or read it with `dig` or `index`"),
                is_missing_key: true,
            },
            TemplateError::Exec(message) => {
                Self { is_missing_key: message.starts_with("can't evaluate field"), message }
            }
            TemplateError::RecursionLimit => "templates call each other over 200 deep; end that".to_owned().into(),
            other => other.to_string().into(),
        }
    }
}

/// Fills in any number of templates within one budget, and parses each once.
pub(super) struct Engine {
    shared: Arc<Shared>,
    parsed: RefCell<HashMap<(String, Missing), Rc<Template>>>,
}

impl Engine {
    pub fn new(secrets: &Secrets) -> Self {
        Self { shared: Arc::new(Shared::new(secrets.clone())), parsed: RefCell::default() }
    }

    pub fn budget(&self) -> &Budget {
        &self.shared.budget
    }

    pub fn fill(&self, source: &str, data: &Data, missing: Missing) -> Result<String, Failure> {
        self.budget().spend(source.len())?;
        if !source.contains("{{") {
            return Ok(source.into());
        }
        let template = self.template(source, missing)?;
        lock(&self.shared.text_maps).clone_from(&data.text_maps);
        let mut output = Output(String::new());
        match template.execute_template_fmt(&mut output, MAIN, &data.root) {
            Ok(()) => self.budget().spend(output.0.len())?,
            Err(TemplateError::Write) => return Err(too_long().into()),
            Err(error) => return Err(error.into()),
        }
        Ok(output.0)
    }

    fn template(&self, source: &str, missing: Missing) -> Result<Rc<Template>, Failure> {
        let key = (source.to_owned(), missing);
        if let Some(known) = self.parsed.borrow().get(&key) {
            return Ok(known.clone());
        }
        if source.len() > LONGEST_SOURCE {
            return Err("the template is over the limit of 256 KiB; shorten it".to_owned().into());
        }
        // The parser limits every other kind of nesting, but recurses for each of these.
        let is_chained = |rest: &&str| ["if", "with"].iter().any(|word| rest.trim_start().starts_with(word));
        if source.split("else").skip(1).filter(is_chained).count() > MOST_ELSE_IFS {
            return Err(
                format!("it is over the limit of {MOST_ELSE_IFS} `else if`s; look the value up in a `dict`").into()
            );
        }
        // A tree is many times the size of its text, and is kept.
        self.budget().spend(8192 + source.len() * 128)?;
        let (main, defines) = Parser::new(source, "{{", "}}")?.parse()?;
        let mut template = Template::new("");
        if missing == Missing::Error {
            template = template.missing_key(MissingKey::Error);
        }
        let mut meter = metered::Meter { wants_zero: missing == Missing::Zero, ..Default::default() };
        let defined = defines.into_iter().map(|define| (define.name.to_string(), define.body));
        for (name, mut tree) in defined.chain([(MAIN.to_owned(), main)]) {
            meter.list(&mut tree)?;
            template = template.add_parse_tree(&name, tree);
        }
        for name in meter.functions {
            let shared = self.shared.clone();
            template = template
                .func(&name.clone(), move |arguments| shared.call(&name, arguments).map_err(TemplateError::Exec));
        }
        let template = Rc::new(template);
        self.parsed.borrow_mut().insert(key, template.clone());
        Ok(template)
    }
}

struct Output(String);

impl fmt::Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > LONGEST {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
