//! Which functions there are, and what every call of one must pass.

use std::sync::{Arc, Mutex};

use gotmpl::Value;

use super::{
    budget::{Budget, LONGEST, STEP, fits},
    collections, conversions, patterns, strings,
    values::{printed, string},
};
use crate::model::{Secrets, lock};

/// `metered` adds these four. No template can name them.
pub(super) const SPEND: &str = "#spend";
pub(super) const CHARGE: &str = "#charge";
pub(super) const FORMAT: &str = "#format";
pub(super) const PRINT: &str = "#print";

const UNREPEATABLE: &str = "env expandenv getHostByName now ago date dateInZone dateModify htmlDate htmlDateInZone \
    toDate unixEpoch randAlpha randAlphaNum randAscii randNumeric randBytes randInt shuffle uuidv4 bcrypt htpasswd \
    encryptAES genPrivateKey genCA genCAWithKey genSelfSignedCert genSelfSignedCertWithKey genSignedCert \
    genSignedCertWithKey";

/// `None` if the arguments do not fit the function.
pub(super) type Called = Result<Option<Value>, String>;

pub(super) fn is_in(names: &str, name: &str) -> bool {
    names.split(' ').any(|other| other == name)
}

/// `mustFirst` is `first`, since every failure is an error here.
fn plain_name(name: &str) -> String {
    match name.strip_prefix("must").and_then(|rest| rest.split_at_checked(1)) {
        Some((first, rest)) => first.to_lowercase() + rest,
        None => name.into(),
    }
}

pub(super) fn check(name: &str) -> Result<(), String> {
    let plain = plain_name(name);
    let known = ["index", strings::NAMES, collections::NAMES, conversions::NAMES, patterns::NAMES];
    if known.iter().any(|names| is_in(names, &plain)) {
        Ok(())
    } else if is_in(UNREPEATABLE, &plain) {
        Err(format!("`{name}` reads the environment, the clock or randomness, and a commit must not; write the value"))
    } else {
        Err(format!("towline's templates have no function `{name}`; correct it, or give its result as a parameter"))
    }
}

/// What the functions of one engine share.
pub(super) struct Shared {
    pub budget: Budget,
    /// Of the data that is being filled in.
    pub text_maps: Mutex<Vec<Value>>,
    secrets: Secrets,
}

impl Shared {
    pub fn new(secrets: Secrets) -> Self {
        Self { budget: Budget::default(), text_maps: Mutex::default(), secrets }
    }

    pub fn call(&self, name: &str, arguments: &[Value]) -> Result<Value, String> {
        match (name, arguments) {
            (SPEND, [Value::Int(work)]) => self.budget.spend(*work as usize).map(|()| string("")),
            (CHARGE, [value]) => self.budget.charge(value).map(|_| value.clone()),
            (FORMAT, [value]) => check_format(value.as_str().unwrap_or_default()).map(|()| value.clone()),
            (PRINT, [value @ (Value::Nil | Value::String(_))]) => Ok(value.clone()),
            (PRINT, [value]) => self.budget.charge(value).map(|_| string(printed(value))),
            ("index", [first, keys @ ..]) => {
                keys.iter().try_fold(first.clone(), |within, key| self.index(&within, key))
            }
            _ => self.sprig(name, arguments).map_err(|why| format!("`{name}`: {why}")),
        }
    }

    fn index(&self, within: &Value, key: &Value) -> Result<Value, String> {
        self.budget.charge(key)?;
        let found = within.index(key).map_err(|error| format!("`index`: {error}"))?;
        let is_this = |other: &Value| matches!((within, other), (Value::Map(a), Value::Map(b)) if Arc::ptr_eq(a, b));
        Ok(if found == Value::Nil && lock(&self.text_maps).iter().any(is_this) { string("") } else { found })
    }

    fn sprig(&self, name: &str, arguments: &[Value]) -> Result<Value, String> {
        self.budget.spend(STEP)?;
        let mut size = 0;
        for argument in arguments {
            size += self.budget.charge(argument)?;
            fits(size / 4)?;
        }
        let name = plain_name(name);
        let mut result = None;
        for call in [strings::call, collections::call, conversions::call, patterns::call] {
            if result.is_none() {
                result = call(&name, arguments, &self.budget)?;
            }
        }
        let Some(result) = result else {
            let types = Vec::from_iter(arguments.iter().map(Value::type_name)).join(", ");
            return Err(format!("it does not take ({types}); correct the arguments, or use `default` or `toString`"));
        };
        self.budget.charge(&result)?;
        if self.disguises_secret(&name, arguments, &result) {
            return Err("it changes a secret, which could then not be masked; give the result as a parameter".into());
        }
        Ok(result)
    }

    fn disguises_secret(&self, name: &str, arguments: &[Value], result: &Value) -> bool {
        let is_secret = |value: &Value| self.secrets.occur_in(&printed(value));
        !self.secrets.is_empty()
            && (is_in(strings::NAMES, name) || is_in(patterns::NAMES, name))
            && !matches!(result, Value::Bool(_))
            && arguments.iter().any(is_secret)
            && !is_secret(result)
    }
}

/// Each verb may be padded, or print the same argument again.
fn check_format(format: &str) -> Result<(), String> {
    let mut verbs = 0;
    for verb in format.split('%').skip(1) {
        verbs += 1;
        let flags = verb.split(|c: char| c.is_alphabetic()).next().unwrap_or_default();
        let is_wide = flags.contains('*') || flags.split(|c: char| !c.is_ascii_digit()).any(|number| number.len() > 3);
        if verbs > 64 || is_wide || format.len() > LONGEST / 16 {
            return Err("`printf` is over the limit of 64 verbs, 64 KiB or a written width of 999; split it".into());
        }
    }
    Ok(())
}
