//! Health by a document's own CEL expressions, with the meaning that Flux gives them.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
    time::Duration,
};

use cel::{
    Context, Deadline, Env, ExecutionError, IdedExpr, RuntimeOptions,
    common::ast::{Expr, operators},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Health, health::has_unseen_generation};

const LONGEST: usize = 2048;
const DEEPEST: u16 = 32;
const MOST_ITERATIONS: u64 = 10_000;
/// For one object. Few iterations can be slow too, if each compiles a regular expression.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// The variable in which a macro gathers its result.
const ACCUMULATOR: &str = "@result";

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS).with_interrupt_check_frequency(1));
    Arc::new(env)
});

/// A CEL expression over the object's top-level fields, such as `status`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Expression {
    text: String,
    tree: IdedExpr,
}

#[derive(Debug, PartialEq)]
pub(crate) struct HealthExprs {
    pub group: String,
    pub version: String,
    /// Empty for every kind of the group.
    pub kind: String,
    pub in_progress: Option<Expression>,
    pub failed: Option<Expression>,
    pub current: Expression,
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("an expression may have at most {LONGEST} bytes"));
        }
        // These macros bind a variable to a value that `may_grow` does not follow.
        if text.contains("optMap") || text.contains("optFlatMap") {
            return Err("`optMap` and `optFlatMap` are not supported; use `has` or `orValue`".into());
        }
        let parse = || ENV.parser().max_recursion_depth(DEEPEST).parse(&text);
        let tree = match catch_unwind(AssertUnwindSafe(parse)) {
            Ok(Ok(tree)) => tree,
            Ok(Err(found)) if found.errors.iter().any(|error| error.msg.contains("Recursion limit")) => {
                return Err(format!("it is nested over the limit of {DEEPEST} levels; simplify it"));
            }
            Ok(Err(found)) => {
                let first = found.errors.first().map(|error| format!(" at column {}: {}", error.pos.1, error.msg));
                return Err(format!("it is not valid CEL{}", first.unwrap_or_default()));
            }
            Err(_) => return Err("it is not valid CEL".into()),
        };
        if may_grow(&tree, None, false) {
            return Err("it loops over values that it builds, which could take any amount of memory; \
                        loop over fields of the object, and use `map` only to pick a field"
                .into());
        }
        Ok(Self { text, tree })
    }
}

fn is_path_from(expr: &IdedExpr, variable: Option<&str>) -> bool {
    match &expr.expr {
        Expr::Ident(name) => Some(name.as_str()) == variable,
        Expr::Select(select) => is_path_from(&select.operand, variable),
        _ => false,
    }
}

/// Whether a loop could make a value far larger than the object, as `[a].map(b, b + b).map(c, c + c)` does.
/// `variable` is that of the innermost loop, and `is_range` says that a loop goes over the result.
fn may_grow(expr: &IdedExpr, variable: Option<&str>, is_range: bool) -> bool {
    let grows = |inner: &IdedExpr| may_grow(inner, variable, is_range);
    match &expr.expr {
        Expr::Unspecified | Expr::Ident(_) | Expr::Literal(_) => false,
        Expr::Select(select) => grows(&select.operand),
        Expr::Call(call) => {
            let gathers = call.args.first().is_some_and(|first| is_path_from(first, Some(ACCUMULATOR)));
            (is_range && call.func_name == operators::ADD && !gathers)
                || call.target.as_deref().is_some_and(grows)
                || call.args.iter().any(grows)
        }
        Expr::List(list) if variable.is_none() && !is_range => list.elements.iter().any(grows),
        Expr::List(list) => {
            let computed: Vec<_> = list.elements.iter().filter(|it| !matches!(it.expr, Expr::Literal(_))).collect();
            computed.len() > 1 || computed.iter().any(|element| !is_path_from(element, variable))
        }
        Expr::Comprehension(each) => {
            may_grow(&each.iter_range, variable, true) || may_grow(&each.loop_step, Some(&each.iter_var), is_range)
        }
        Expr::Map(map) => !map.entries.is_empty(),
        Expr::Struct(_) => true,
    }
}

/// Whole numbers become `int`, as in Kubernetes. serde would make them `uint`.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(truth) => cel::Value::Bool(*truth),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => cel::Value::Int(whole),
            None => cel::Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(list) => cel::Value::List(Arc::new(list.iter().map(to_cel).collect())),
        Value::Object(map) => {
            let entries = map.iter().map(|(key, value)| (key.clone(), to_cel(value)));
            entries.collect::<std::collections::HashMap<_, _>>().into()
        }
    }
}

impl Expression {
    /// The error never quotes the object, which may be a Secret.
    fn holds(&self, context: &Context) -> Result<bool, String> {
        match catch_unwind(AssertUnwindSafe(|| context.resolve(&self.tree))) {
            Ok(Ok(cel::Value::Bool(holds))) => Ok(holds),
            Ok(Ok(_)) => Err("gives neither true nor false".into()),
            Ok(Err(ExecutionError::NoSuchKey(name) | ExecutionError::UndeclaredReference(name)))
                if self.text.contains(name.as_str()) =>
            {
                Err(format!("needs `{name}`, which is not there"))
            }
            Ok(Err(ExecutionError::NoSuchOverload(error))) => Err(format!("cannot be evaluated: {error}")),
            Ok(Err(ExecutionError::IterationBudgetExceeded { .. })) => {
                Err(format!("loops more than {MOST_ITERATIONS} times"))
            }
            Ok(Err(_)) | Err(_) => Err("cannot be evaluated".into()),
        }
    }
}

impl HealthExprs {
    /// An expression that cannot be evaluated usually lacks a status that is yet to be written.
    pub fn health_of(&self, object: &Value) -> Health {
        if has_unseen_generation(object) {
            return Health::Progressing("its controller has not seen this version".into());
        }
        let deadline = Deadline::after(TIME_LIMIT);
        let mut context = Context::with_env(ENV.clone());
        context.set_interrupt(&deadline);
        for (name, value) in object.as_object().into_iter().flatten() {
            context.add_variable_from_value(name.as_str(), to_cel(value));
        }
        for (name, expression, health) in [
            (
                "inProgress",
                self.in_progress.as_ref(),
                Health::Progressing("the expression `inProgress` is true".into()),
            ),
            ("failed", self.failed.as_ref(), Health::Failed("the expression `failed` is true".into())),
            ("current", Some(&self.current), Health::Ready),
        ] {
            match expression.map(|expression| expression.holds(&context)) {
                Some(Ok(true)) => return health,
                Some(Err(why)) => return Health::Progressing(format!("the expression `{name}` {why}").into()),
                Some(Ok(false)) | None => {}
            }
        }
        Health::Progressing("the expression `current` is false".into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    fn health(current: &str, object: &Value) -> Health {
        let current = Expression::try_from(current.to_owned()).unwrap();
        let (group, version, kind) = Default::default();
        HealthExprs { group, version, kind, in_progress: None, failed: None, current }.health_of(object)
    }

    #[test]
    fn the_expressions_that_flux_users_write_hold() {
        let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "Other", "status": "False"}]);
        let object = json!({"metadata": {"generation": 2}, "status": {"conditions": conditions, "up": 2, "is": "OK"}});
        for current in [
            "status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True')",
            "status.conditions.map(e, e.type).exists(t, t in ['Ready', 'Synced'])",
            "status.conditions.exists_one(e, e.type.matches('^Rea'))",
            "status.is in ['OK', 'WARN'] && status.up + 1 > metadata.generation",
            "has(status.up) && !has(status.down) && status.?down.orValue(0) == 0",
        ] {
            assert_eq!(health(current, &object), Health::Ready, "{current}");
        }
    }

    #[test]
    fn an_error_names_a_missing_field_and_no_value() {
        let object = json!({"data": {"password": "hunter2"}});
        assert!(format!("{:?}", health("status.ready", &object)).contains("`status`"));
        for current in ["data[data.password]", "data.password", "data.password > 1", "int(data.password) == 1"] {
            let health = health(current, &object);
            assert!(matches!(&health, Health::Progressing(why) if !why.contains("hunter2")), "{health:?}");
        }
    }

    #[test]
    fn what_is_malformed_or_unbounded_is_refused() {
        let deep = format!("{}1{}", "(".repeat(1000), ")".repeat(1000));
        assert!(Expression::try_from(deep.clone()).unwrap_err().contains("limit of 32 levels"));
        let growing = ["['a'].map(a, a + a).all(b, true)", "[kind + kind].all(a, true)", "spec.l.map(a, spec) == []"];
        for text in ["", "a ==", "'a", &deep, &"a".repeat(LONGEST + 1)].into_iter().chain(growing) {
            assert!(Expression::try_from(text.to_owned()).is_err(), "{text}");
        }
        for text in ["a.".repeat(1000) + "a", "1+".repeat(1000) + "1", "[".repeat(2000), "a?b:".repeat(500) + "c"] {
            assert!(Expression::try_from(text).is_err());
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_no_expression_quotes_a_value(
            text in mutated(&["data.l.map(e, e.a).exists(a, a in ['x', 1])", "int(data[data.key]) > size(data.key)"]),
        ) {
            if Expression::try_from(text.clone()).is_ok() {
                let object = json!({"data": {"key": "hunter2", "l": [{"a": "hunter2"}]}});
                let found = format!("{:?}", health(&text, &object));
                prop_assert!(!found.contains("hunter2"));
            }
        }
    }
}
