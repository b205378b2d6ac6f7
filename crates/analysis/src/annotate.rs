//! One function's instructions, with their source lines, samples and loops.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::{Instruction, loops};
use whyslow_profile::{Code, FunctionId, LocationId};

use crate::account::Account;
use crate::decoding::decode;
use crate::traces::Traces;
use crate::traces::modelling::{InstructionStalls, Modelling};
use crate::{
    AccessRow, BranchRow, Error, Estimate, EventFigures, HotLoop, MissCounts, Mix, SampledInstruction,
    Selection, Site, SourcePosition, Sources, Throughput, heaviest_first, sampled, share,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    /// Indexes of instructions, from the target of its backward jumps to the last of them.
    pub span: RangeInclusive<usize>,
    /// Of the function's samples.
    pub share: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Annotation<'a> {
    pub name: &'a str,
    pub module: &'a str,
    /// Of all CPU time. The shares below are of this function's.
    pub self_share: f64,
    pub samples: u64,
    /// The pieces of the function that have samples, in order of address.
    pub listings: Vec<Listing<'a>>,
    pub throughput: Option<Throughput>,
    pub mix: Option<Mix>,
    pub breakdowns: Sources,
    pub hot_loops: Vec<HotLoop<'a>>,
    /// The event that shares are of, unless they are of CPU time.
    pub primary_event: Option<&'a whyslow_profile::Event>,
    pub events: EventFigures<'a>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listing<'a> {
    pub instructions: Vec<AnnotatedInstruction<'a>>,
    pub loops: Vec<Loop>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AnnotatedInstruction<'a> {
    pub address: u64,
    pub text: String,
    /// The function that it calls or jumps to.
    pub target: Option<&'a str>,
    /// The address that it calls or jumps to.
    pub destination: Option<u64>,
    pub share: f64,
    pub position: Option<SourcePosition<'a>>,
    pub source: Option<&'a str>,
    /// Of all the instructions of its line.
    pub line_share: f64,
    pub executions: Option<Estimate>,
    pub branch: Option<BranchRow<'a>>,
    pub accesses: Vec<AccessRow<'a>>,
    pub modelled: Option<ModelledEvents<'a>>,
    pub sampled: SampledInstruction<'a>,
}

/// What the model has one execution of an instruction do, on average.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelledEvents<'a> {
    /// Those of the run that these averages are of. `None` if no burst could be timed.
    pub executions: Option<f64>,
    pub mispredicts: f64,
    pub misses: MissCounts,
    /// The band in which most of its misses' latencies lie.
    pub latency_cycles: Option<(f64, f64)>,
    /// The share of its function's time in which everything waited for it.
    pub stall_share: f64,
    /// The taken branches that most often lead up to its misses or mispredicts, oldest first.
    pub path: Vec<Site<'a>>,
}

/// Annotates the hottest function that `name` can mean. For an inlined one, that is where it was inlined.
pub fn annotate<'a>(selection: &Selection<'a>, name: &str) -> Result<Annotation<'a>, Error> {
    let wanted = selection.find_functions(name)?;
    let mut hosts = FxHashMap::default();
    for &((stack, _), weight_ns) in &selection.stacks {
        if let Some(frames) = selection
            .locations(stack)
            .next()
            .filter(|frames| frames.iter().any(|frame| wanted.binary_search(&frame.function).is_ok()))
        {
            *hosts.entry(frames[frames.len() - 1].function).or_default() += weight_ns;
        }
    }
    let hosts = heaviest_first(hosts);
    let pieces =
        |function: FunctionId| selection.profile.code.iter().filter(move |code| code.function == function);
    let function = hosts
        .iter()
        .map(|(host, _)| *host)
        .find(|host| pieces(*host).next().is_some())
        .ok_or_else(|| Error::NoCode(name.into()))?;

    let traces = Traces::new(selection);
    let mut annotation = Annotator::new(selection, traces.as_ref()).annotate_each(&[function]).remove(0);
    if wanted.binary_search(&function).is_err() {
        annotation.notes.push(format!("{name} was inlined into {}, which is shown.", annotation.name));
    }
    if let Some((other, _)) = hosts.iter().find(|(host, _)| *host != function) {
        annotation.notes.push(format!(
            "{} other functions match too, such as {}.",
            hosts.len() - 1,
            selection.function(*other).name
        ));
    }
    Ok(annotation)
}

/// The hottest of the functions whose code was kept: at most `most_functions`, with about `most_bytes` of code.
pub fn annotate_hottest<'a>(
    selection: &Selection<'a>,
    most_functions: usize,
    most_bytes: usize,
) -> Vec<Annotation<'a>> {
    let traces = Traces::new(selection);
    let annotator = Annotator::new(selection, traces.as_ref());
    let mut sizes = FxHashMap::<FunctionId, usize>::default();
    selection
        .profile
        .code
        .iter()
        .for_each(|code| *sizes.entry(code.function).or_default() += code.bytes.len());
    let weights =
        annotator.sampled.iter().map(|(function, (weights, _))| (*function, weights.values().sum()));
    let kept = heaviest_first(weights)
        .into_iter()
        .filter_map(|(function, _)| Some((function, *sizes.get(&function)?)));
    let mut used_bytes = 0;
    let has_room = |(_, bytes): &(FunctionId, usize)| {
        let before = used_bytes;
        used_bytes += bytes;
        before < most_bytes
    };
    let functions = kept.take(most_functions).take_while(has_room).map(|(function, _)| function);
    annotator.annotate_each(&Vec::from_iter(functions))
}

/// What the annotations of all functions draw on.
struct Annotator<'t, 'a> {
    selection: &'t Selection<'a>,
    traces: Option<&'t Traces<'t, 'a>>,
    modelling: Option<Modelling<'t, 'a>>,
    /// Each instruction's share of its function's time in which everything waited for it.
    stall_shares: BTreeMap<LocationId, f64>,
    throughputs: FxHashMap<FunctionId, Throughput>,
    /// Each function's weight by address, and its number of samples.
    sampled: FxHashMap<FunctionId, (FxHashMap<u64, u64>, u64)>,
}

impl<'t, 'a> Annotator<'t, 'a> {
    fn new(selection: &'t Selection<'a>, traces: Option<&'t Traces<'t, 'a>>) -> Self {
        let mut sampled = FxHashMap::<_, (FxHashMap<u64, u64>, u64)>::default();
        for (sample, count) in selection.counted_samples() {
            let Some(leaf) = selection.profile.stack(sample.stack).next() else { continue };
            let (weights, samples) = sampled.entry(selection.function_at(leaf)).or_default();
            *weights.entry(selection.profile.locations[leaf as usize].address).or_default() +=
                sample.weight_ns;
            *samples += count;
        }
        let throughputs = traces.map(Traces::by_function).unwrap_or_default();
        let account = Account::new(selection, traces);
        Self {
            selection,
            traces,
            stall_shares: account.stall_shares(),
            modelling: account.modelling,
            throughputs,
            sampled,
        }
    }

    fn annotate_each(&self, functions: &[FunctionId]) -> Vec<Annotation<'a>> {
        let wanted = FxHashSet::from_iter(functions);
        let key = |location| Some(self.selection.function_at(location)).filter(|id| wanted.contains(id));
        let mut portions = self.traces.map(|traces| traces.portions(key)).unwrap_or_default();
        let annotate = |&function: &FunctionId| {
            let (mut annotation, portion) =
                (self.annotate(function), portions.remove(&function).unwrap_or_default());
            if let Some(traces) = self.traces {
                annotation.mix = Some(traces.mix_of(&portion, usize::MAX));
                add_traces(
                    &mut annotation.listings,
                    &traces.executions(&portion),
                    traces.branches_of(&portion, usize::MAX),
                    traces.accesses_of(&portion, usize::MAX),
                );
            }
            annotation
        };
        functions.iter().map(annotate).collect()
    }

    /// Without what the traces counted.
    fn annotate(&self, function: FunctionId) -> Annotation<'a> {
        let Self { selection, traces, ref modelling, .. } = *self;
        let (weights, samples) = &self.sampled[&function];
        let self_ns = weights.values().sum();
        let mut pieces: Vec<_> =
            selection.profile.code.iter().filter(|code| code.function == function).collect();
        pieces.sort_by_key(|code| code.address);
        let share_at = |address| share(weights.get(&address).copied().unwrap_or(0), self_ns);
        let mut listings: Vec<_> = pieces.iter().map(|code| listing(selection, code, share_at)).collect();
        add_line_shares(&mut listings);
        let (events, mut sampled) = sampled::by_instruction(selection, function).unwrap_or_default();
        for instruction in listings.iter_mut().flat_map(|listing| &mut listing.instructions) {
            instruction.sampled = sampled.remove(&instruction.address).unwrap_or_default();
        }

        let mut hot_loops = Vec::new();
        if let Some((modelling, traces)) = modelling.as_ref().zip(traces) {
            let modelled = modelling.instructions.values().filter(|stalls| stalls.function == function);
            let modelled: FxHashMap<_, _> = modelled
                .map(|stalls| (selection.profile.locations[stalls.location as usize].address, stalls))
                .collect();
            for instruction in listings.iter_mut().flat_map(|listing| &mut listing.instructions) {
                instruction.modelled = modelled.get(&instruction.address).map(|stalls| {
                    let stall_share = self.stall_shares.get(&stalls.location).copied().unwrap_or(0.0);
                    modelled_events(stalls, stall_share, modelling, traces)
                });
            }
            hot_loops = modelling.hot_loops(|header| selection.function_at(header) == function);
        }

        let mut notes = sampled::skid_notes(selection, function);
        let files = pieces
            .iter()
            .flat_map(|code| &code.spans)
            .filter_map(|span| selection.own_frame(&span.frames)?.file);
        notes.extend(crate::warnings::edited_source(selection, files.clone()));
        notes.extend(crate::warnings::missing_source(selection, files));
        Annotation {
            name: &selection.function(function).name,
            module: selection.module_name(function),
            self_share: share(self_ns, selection.total_ns),
            samples: *samples,
            listings,
            throughput: self.throughputs.get(&function).copied(),
            breakdowns: Sources {
                counted: events.tree(),
                modelled: modelling
                    .as_ref()
                    .map(|known| known.of(|group| group.function == Some(function)).0)
                    .filter(|sum| sum.total_ns() > 0.0),
            },
            hot_loops,
            mix: None,
            primary_event: selection.primary_event,
            events,
            notes,
        }
    }
}

fn listing<'a>(selection: &Selection<'a>, code: &'a Code, share_at: impl Fn(u64) -> f64) -> Listing<'a> {
    let decoded = decode(selection.profile, code);
    let flows: Vec<_> = decoded.iter().map(|instruction| (instruction.address, instruction.flow())).collect();
    let shares: Vec<_> = decoded.iter().map(|instruction| share_at(instruction.address)).collect();
    let with_share = |span: RangeInclusive<usize>| Loop { share: shares[span.clone()].iter().sum(), span };
    let loops = loops::in_code(&flows).into_iter().map(with_share).collect();
    let targets: FxHashMap<_, _> =
        code.targets.iter().rev().map(|label| (label.address, label.name.as_str())).collect();
    let annotate = |(instruction, share): (Instruction, f64)| {
        let (address, text, flow) = (instruction.address, instruction.text(), instruction.flow());
        let spans = &code.spans[..code
            .spans
            .partition_point(|span| u64::from(span.offset) <= address.wrapping_sub(code.address))];
        let frame = spans.last().and_then(|span| selection.own_frame(&span.frames));
        AnnotatedInstruction {
            address,
            text,
            target: flow.target().and_then(|address| targets.get(&address)).copied(),
            destination: flow.target(),
            share,
            position: frame.and_then(|frame| selection.position(frame)),
            source: frame.and_then(|frame| selection.source_text(frame)),
            line_share: 0.0,
            executions: None,
            branch: None,
            accesses: Vec::new(),
            modelled: None,
            sampled: SampledInstruction::default(),
        }
    };
    Listing { instructions: decoded.into_iter().zip(shares).map(annotate).collect(), loops }
}

fn add_traces<'a>(
    listings: &mut [Listing<'a>],
    executions: &FxHashMap<u64, Estimate>,
    branches: Vec<BranchRow<'a>>,
    accesses: Vec<AccessRow<'a>>,
) {
    let mut instructions: FxHashMap<_, _> = listings
        .iter_mut()
        .flat_map(|listing| &mut listing.instructions)
        .map(|own| (own.address, own))
        .collect();
    instructions
        .iter_mut()
        .for_each(|(address, instruction)| instruction.executions = executions.get(address).copied());
    for branch in branches {
        if let Some(instruction) = instructions.get_mut(&branch.site.address) {
            instruction.branch = Some(branch);
        }
    }
    for access in accesses {
        if let Some(instruction) = instructions.get_mut(&access.site.address) {
            instruction.accesses.push(access);
        }
    }
}

fn modelled_events<'a>(
    stalls: &InstructionStalls,
    stall_share: f64,
    modelling: &Modelling,
    traces: &Traces<'_, 'a>,
) -> ModelledEvents<'a> {
    let MissCounts { l2, l3, dram, .. } = stalls.misses;
    let commonest = [l2, l3, dram]
        .into_iter()
        .zip(modelling.machine.latency_cycles.iter().skip(1))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let band = |cycles: f32| f64::from(cycles).log2().floor().exp2();
    ModelledEvents {
        executions: modelling.is_timed().then_some(stalls.executions),
        mispredicts: stalls.mispredicts / stalls.executions,
        misses: stalls.misses.times(1.0 / stalls.executions),
        latency_cycles: commonest
            .filter(|(count, _)| *count > 0.0)
            .map(|(_, cycles)| (band(*cycles), 2.0 * band(*cycles))),
        stall_share,
        path: stalls.path.iter().map(|branch| traces.selection.site(*branch)).collect(),
    }
}

fn add_line_shares(listings: &mut [Listing]) {
    let mut lines = FxHashMap::<_, f64>::default();
    for instruction in listings.iter().flat_map(|listing| &listing.instructions) {
        *lines.entry(instruction.position.clone()).or_default() += instruction.share;
    }
    for instruction in listings.iter_mut().flat_map(|listing| &mut listing.instructions) {
        instruction.line_share = lines[&instruction.position];
    }
}
