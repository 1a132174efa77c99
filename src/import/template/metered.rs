//! Adds calls to a parsed template that charge its work and check its values, since the crate limits neither.

use std::collections::BTreeSet;

use gotmpl::parse::{ActionNode, BranchNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos};

use super::{
    budget::STEP,
    functions::{self, CHARGE, FORMAT, PRINT, SPEND},
};

const BUILT_IN: &str = "and or not eq ne lt le gt ge len slice print printf println html js urlquery";
/// In Go these change their first argument.
const IN_PLACE: &str = "set unset merge mergeOverwrite mustMerge mustMergeOverwrite";

#[derive(Default)]
pub(super) struct Meter {
    /// Those that the template needs beside the crate's.
    pub functions: BTreeSet<String>,
    pub wants_zero: bool,
    /// Whether it may call the functions that only a ResourceSet has.
    pub has_inputs: bool,
}

impl Meter {
    /// The parser has limited the depth.
    pub fn list(&mut self, list: &mut ListNode) -> Result<(), String> {
        let mut work = STEP;
        for node in &mut list.nodes {
            work += match node {
                Node::Action(ActionNode { pipe, pos }) => {
                    let work = self.pipe(pipe)?;
                    if pipe.decl.is_empty() {
                        pipe.commands.push(self.command(*pos, PRINT, None));
                    }
                    work
                }
                Node::If(branch) | Node::With(branch) | Node::Range(branch) => self.branch(branch)?,
                Node::Template(call) => call.name.len() + call.pipe.as_mut().map_or(Ok(0), |pipe| self.pipe(pipe))?,
                Node::List(inner) => self.list(inner).map(|()| 0)?,
                Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => 8,
            };
        }
        let pos = list.pos;
        let spend = self.command(pos, SPEND, Some(Expr::Number(pos, Number::Int(work as i64))));
        list.nodes.insert(0, Node::Action(ActionNode { pos, pipe: pipe_of(spend) }));
        Ok(())
    }

    fn branch(&mut self, branch: &mut BranchNode) -> Result<usize, String> {
        if branch.pipe.decl.iter().any(|name| name.len() > 255) {
            return Err("a variable's name is over the limit of 255 characters; shorten it".into());
        }
        self.list(&mut branch.body)?;
        if let Some(otherwise) = &mut branch.else_body {
            self.list(otherwise)?;
        }
        self.pipe(&mut branch.pipe)
    }

    /// Gives the work of evaluating it once, apart from what its functions charge.
    fn pipe(&mut self, pipe: &mut PipeNode) -> Result<usize, String> {
        let mut work = STEP + pipe.decl.iter().map(|name| name.len()).sum::<usize>();
        let is_discarded = pipe.decl.iter().any(|name| name == "$_");
        for mut command in std::mem::take(&mut pipe.commands) {
            for argument in &mut command.args {
                work += self.expression(argument)?;
            }
            let pos = command.pos;
            let name = command.args.first().and_then(function_of).unwrap_or_default().to_owned();
            if functions::is_in(BUILT_IN, &name) {
                if name.starts_with("print") && command.args.len() > 33 {
                    return Err(format!("`{name}` is over the limit of 32 arguments; split it"));
                }
                for (index, argument) in command.args.iter_mut().enumerate().skip(1) {
                    let check = if name == "printf" && index == 1 { FORMAT } else { CHARGE };
                    let inner = std::mem::replace(argument, Expr::Nil(pos));
                    *argument = Expr::Pipe(pos, pipe_of(self.command(pos, check, Some(inner))));
                }
                pipe.commands.extend([command, self.command(pos, CHARGE, None)]);
            } else if functions::is_in(IN_PLACE, &name) {
                let is_first = pipe.commands.is_empty();
                pipe.commands.push(assigning(command, &name, is_first, is_discarded)?);
            } else {
                pipe.commands.push(command);
            }
        }
        Ok(work)
    }

    fn expression(&mut self, expression: &mut Expr) -> Result<usize, String> {
        if self.wants_zero {
            index_text_map(expression);
        }
        let length = |fields: &[gotmpl::parse::SmolStr]| fields.iter().map(|field| 16 + field.len()).sum::<usize>();
        Ok(16
            + match expression {
                Expr::Identifier(_, name) => {
                    if !functions::is_in(BUILT_IN, name) {
                        if !(self.has_inputs && functions::is_in("inputs bool", name)) {
                            functions::check(name)?;
                        }
                        self.functions.insert(name.to_string());
                    }
                    0
                }
                Expr::Pipe(_, pipe) => self.pipe(pipe)?,
                Expr::Chain(_, inner, fields) => self.expression(inner)? + length(fields),
                Expr::Field(_, fields) => length(fields),
                Expr::Variable(_, name, fields) => name.len() + length(fields),
                _ => 0,
            })
    }

    fn command(&mut self, pos: Pos, function: &str, argument: Option<Expr>) -> CommandNode {
        self.functions.insert(function.into());
        CommandNode { pos, args: [Expr::Identifier(pos, function.into())].into_iter().chain(argument).collect() }
    }
}

/// Makes `.labels.a` into `(index .labels "a")`, which knows whether the map holds only strings.
fn index_text_map(expression: &mut Expr) {
    let (Expr::Field(pos, fields) | Expr::Variable(pos, _, fields)) = expression else { return };
    let [.., map, key] = fields.as_slice() else { return };
    // A longer chain is no such map, and would be rewritten again for each of its links.
    if fields.len() <= 3 && ["labels", "annotations", "values"].contains(&map.as_str()) {
        let pos = *pos;
        let key = key.as_str().into();
        fields.pop();
        let args = vec![Expr::Identifier(pos, "index".into()), expression.clone(), Expr::String(pos, key)];
        *expression = Expr::Pipe(pos, pipe_of(CommandNode { pos, args }));
    }
}

fn function_of(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Identifier(_, name) => Some(name),
        Expr::Chain(_, inner, _) => function_of(inner),
        _ => None,
    }
}

fn pipe_of(command: CommandNode) -> PipeNode {
    PipeNode { pos: command.pos, decl: Vec::new(), commands: vec![command], is_assign: false }
}

/// No value can be changed here, so `set $map …` becomes `($map = set $map …)`.
fn assigning(command: CommandNode, name: &str, is_first: bool, is_discarded: bool) -> Result<CommandNode, String> {
    let pos = command.pos;
    match command.args.get(1) {
        Some(Expr::Variable(_, variable, fields)) if fields.is_empty() && variable != "$" && is_first => {
            let decl = vec![variable.clone()];
            Ok(CommandNode { pos, args: vec![Expr::Pipe(pos, PipeNode { decl, is_assign: true, ..pipe_of(command) })] })
        }
        _ if is_discarded => {
            Err(format!("`{name}` changes a map only in a variable; write `$map = {name} $map …`, and read that"))
        }
        _ => Ok(command),
    }
}
