//! Says which global variable or mapping the data address of a sample is in.

use rustc_hash::FxHashMap;
use whyslow_profile::{DataNameId, KERNEL_NAME, ModuleId};
use whyslow_symbols::Variables;

use super::KernelSpace;
use crate::stacks::{Backing, Recorder};

#[derive(Default)]
pub(super) struct DataNames {
    ids: FxHashMap<String, DataNameId>,
    variables: FxHashMap<ModuleId, Variables>,
}

impl DataNames {
    pub fn id(
        &mut self,
        pid: i32,
        address: u64,
        kernel: &KernelSpace,
        recorder: &mut Recorder,
    ) -> DataNameId {
        let space = &recorder.tasks.process(pid, &mut recorder.interner).space;
        let variable = space.binary_with_data_at(address).map(|(module, binary, bias)| {
            let (variables, own) = (self.variables.entry(module), address.wrapping_sub(bias));
            variables.or_insert_with(|| Variables::new(binary)).name(own..own.saturating_add(1))
        });
        let name = match (&variable, space.backing(address)) {
            (Some(Some(variable)), _) => variable,
            (Some(None), _) | (_, Some(Backing::Absent { .. })) => "[static data]",
            (_, Some(Backing::Data { name })) => name,
            (_, None) if kernel.may_hold(address) => KERNEL_NAME,
            _ => "[unknown]",
        };
        if let Some(id) = self.ids.get(name) {
            return *id;
        }
        let id = self.ids.len() as DataNameId;
        self.ids.insert(name.into(), id);
        recorder.store.pending().facts.data_names.push(name.into());
        id
    }
}
