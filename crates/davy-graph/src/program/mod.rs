//! An exported program: recorded once with symbolic sizes, and run for any that keep its conditions.

mod file;
mod record;
mod replicas;
mod run;
mod sizes;
mod split;
mod stablehlo;
mod stages;
mod text;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, OnceLock};

use davy_core::capture::SizeFromData;
use davy_core::dim::{Condition, Symbol};
use davy_core::graph::{Node, Ref};
use davy_core::storage::Storage;
use davy_core::{Result, Tensor, error};
use serde::{Deserialize, Serialize};

pub use file::ExtraFiles;
pub use record::Recording;
pub use replicas::Fetch;

/// Its fields must not change once it has run, since plans are cached.
#[derive(Serialize, Deserialize)]
pub struct Program {
    /// In program order. Each value is made once: by a node, by an input, or as a held buffer.
    pub nodes: Vec<Node>,
    /// Every value's number is below this.
    pub value_count: usize,
    /// What each run must be given, in order.
    pub inputs: Vec<Input>,
    /// The buffers that belong to the program: those of its state, and its constants.
    pub held: Vec<Held>,
    /// Parameters and buffers by name. Tied ones are views of the same held buffer.
    pub state: Vec<State>,
    /// What a run returns, in order.
    pub outputs: Vec<Ref>,
    /// The sizes that the inputs' shapes give, with their ranges.
    pub symbols: Vec<Symbol>,
    /// What the recording relied on. Each is checked as soon as its symbols have values.
    pub conditions: Vec<Condition>,
    /// The sizes that come from data, in program order. Each ends a stage.
    pub sizes: Vec<SizeFromData>,
    /// Names for values, such as a submodule's path for its result. Inputs and state go by their own
    /// names too, and a node's output by its op and its value's number, as in `add_7`.
    pub names: BTreeMap<String, Ref>,
    /// How Python nests the arguments and results. Rust never reads it.
    pub signature: String,
    #[serde(skip)]
    cache: Cache,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    /// Contiguous from offset 0. Each size is a number, or `scale*symbol + shift`.
    pub first: Ref,
    /// Its last version. If that is another value, the caller's tensor is written.
    pub last: usize,
}

/// A whole buffer that has its bytes before a run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Held {
    /// Its version before a run, and after one. They differ if the program writes it.
    pub first: usize,
    pub last: usize,
    /// A run that writes a constant works on a copy. Writes to anything else last.
    pub constant: bool,
    /// Shared with the model. It is not part of the written form, so a reader must fill it in.
    #[serde(skip)]
    pub storage: Option<Storage>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub name: String,
    /// A static view of the first version of a held buffer.
    pub tensor: Ref,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A parameter that requires gradients.
    Parameter,
    FrozenParameter,
    Buffer,
    /// Anything else that lasts from run to run but is no part of a `state_dict`.
    Other,
}

#[derive(Default)]
struct Cache {
    by_name: OnceLock<HashMap<String, Ref>>,
    routes: stages::Routes,
    split: OnceLock<split::Split>,
    /// Runs that write the state take turns, so that none loses another's update.
    turn: Mutex<()>,
}

fn output_name(node: &Node, output: &Ref) -> String {
    format!("{}_{}", node.op.name(), output.value)
}

impl Held {
    fn storage(&self) -> Result<&Storage> {
        self.storage.as_ref().ok_or_else(|| error!(Runtime, "the bytes of value {} are missing", self.first))
    }

    fn is_written_back(&self) -> bool {
        !self.constant && self.first != self.last
    }
}

impl Program {
    /// Every value that can be fetched. Of two with one name, an input wins, then state, then a given name.
    pub fn values_by_name(&self) -> &HashMap<String, Ref> {
        self.cache.by_name.get_or_init(|| {
            let mut all = HashMap::new();
            for node in &self.nodes {
                all.extend(node.outputs.iter().map(|output| (output_name(node, output), output.clone())));
            }
            all.extend(self.names.clone());
            all.extend(self.state.iter().map(|state| (state.name.clone(), state.tensor.clone())));
            all.extend(self.inputs.iter().map(|input| (input.name.clone(), input.first.clone())));
            all
        })
    }

    /// A tensor for each entry of `state`. They share the program's memory.
    pub fn state_tensors(&self) -> Result<Vec<Tensor>> {
        let held: HashMap<_, _> = self.held.iter().map(|held| (held.first, held)).collect();
        let tensor = |state: &State| match held.get(&state.tensor.value) {
            Some(held) => Ok(state.tensor.tensor(held.storage()?.clone())),
            None => Err(error!(Runtime, "the state '{}' has no buffer", state.name)),
        };
        self.state.iter().map(tensor).collect()
    }
}
