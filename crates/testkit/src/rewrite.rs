//! Changes a recorded profile: to stand for those of many machines, or for one with any text in it.

use whyslow_profile::{Batch, Facts, Profile, Run, SourceLine, Symbol, Writer};

const HEADER_BYTES: usize = 12;

/// `profile` with `run` as its description. A later one replaces the first, so it is only appended.
pub fn relabelled(profile: &[u8], run: Run) -> Vec<u8> {
    let mut bytes = Vec::new();
    let batch = Batch { facts: Facts { run: Some(run), ..Facts::default() }, ..Batch::default() };
    Writer::new(&mut bytes).and_then(|mut writer| writer.append(batch)).expect("writing to memory");
    [profile, &bytes[HEADER_BYTES..]].concat()
}

/// The file that `profile` would be read from.
pub fn written(profile: Profile) -> Vec<u8> {
    macro_rules! facts {
        ($($table:ident)*) => { Facts { $($table: profile.$table,)* ..Facts::default() } };
    }
    let source = profile.source.into_iter().map(|((file, line), text)| SourceLine { file, line, text });
    let facts = Facts {
        run: Some(profile.run),
        totals: Some(profile.totals),
        symbols: (0..).zip(profile.frames).map(|(location, frames)| Symbol { location, frames }).collect(),
        source: source.collect(),
        ..facts!(counted modules threads locations stacks files functions events data_names metrics waits code
            edited_files missing_files
            operations blocks bursts delays data_accesses data_origins allocator_calls heap critical_sections intervals probes call_paths regions instances region_totals
            unrecorded warnings)
    };
    let (mut bytes, batch) =
        (Vec::new(), Batch { facts, samples: profile.samples, event_samples: profile.event_samples });
    Writer::new(&mut bytes).and_then(|mut writer| writer.append(batch)).expect("writing to memory");
    bytes
}

/// The profile at `path`, with each of its `texts` changed.
pub fn reworded(path: &str, change: impl Fn(&str) -> String) -> Profile {
    let file = std::fs::File::open(path).expect("a profile");
    let mut profile = whyslow_profile::read(file).expect("a whole profile");
    texts(&mut profile).into_iter().for_each(|text| *text = change(text));
    profile
}

/// Every text in `profile`, but for the names of labels.
pub fn texts(profile: &mut Profile) -> Vec<&mut String> {
    let run = &mut profile.run;
    let mut texts = vec![&mut run.cpu_model, &mut run.kernel, &mut run.whyslow_version];
    texts.extend(run.command.iter_mut().chain(run.labels.values_mut()).chain(profile.source.values_mut()));
    texts.push(&mut profile.totals.without_lookahead);
    texts.extend(
        [&mut profile.files, &mut profile.data_names, &mut profile.regions, &mut profile.warnings]
            .into_iter()
            .flatten(),
    );
    texts.extend(profile.modules.iter_mut().flat_map(|module| [&mut module.name, &mut module.path]));
    texts.extend(
        profile
            .threads
            .iter_mut()
            .flat_map(|thread| [&mut thread.name, &mut thread.process_name, &mut thread.sources]),
    );
    texts.extend(profile.functions.iter_mut().map(|function| &mut function.name));
    texts.extend(profile.events.iter_mut().map(|event| &mut event.name));
    texts.extend(profile.metrics.iter_mut().flat_map(|metric| [&mut metric.name, &mut metric.formula]));
    texts.extend(profile.waits.iter_mut().map(|own| &mut own.reason));
    for access in &mut profile.data_accesses {
        texts.extend([&mut access.variable, &mut access.type_name]);
        texts.extend(access.fields.iter_mut().chain(&mut access.field).map(|field| &mut field.name));
    }
    texts.extend(
        profile
            .allocator_calls
            .iter_mut()
            .flat_map(|call| call.type_names.iter_mut().chain(&mut call.variables)),
    );
    texts.extend(profile.critical_sections.iter_mut().map(|section| &mut section.name));
    for code in &mut profile.code {
        texts.extend(code.targets.iter_mut().map(|target| &mut target.name).chain([&mut code.producer]));
    }
    texts.extend(
        profile.operations.iter_mut().flat_map(|operation| [&mut operation.opcode, &mut operation.kind]),
    );
    let left_alone = profile.probes.iter_mut().flat_map(|probes| &mut probes.left_alone);
    texts.extend(left_alone.flat_map(|function| [&mut function.name, &mut function.reason]));
    for core in profile.counted.iter_mut().flat_map(|counted| &mut counted.cores) {
        texts.extend([&mut core.pmu, &mut core.name, &mut core.without_tree]);
        texts.extend(core.nodes.iter_mut().flat_map(|node| [&mut node.name, &mut node.parent]));
    }
    for burst in &mut profile.bursts {
        texts.push(&mut burst.end);
        texts.extend(
            burst.accesses.iter_mut().flat_map(|access| &mut access.ranges).map(|range| &mut range.name),
        );
        let Some(modelled) = &mut burst.modelled else { continue };
        texts.extend(
            modelled
                .machine
                .iter_mut()
                .flat_map(|machine| machine.ports.iter_mut().chain([&mut machine.core])),
        );
        texts.extend(
            modelled.loops.iter_mut().flat_map(|hot_loop| &mut hot_loop.chain).map(|link| &mut link.opcode),
        );
    }
    texts
}
