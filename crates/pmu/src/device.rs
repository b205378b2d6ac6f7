//! One PMU, as /sys/bus/event_source/devices describes it.

use std::collections::BTreeMap;

use crate::cpu::{CpuId, Vendor};
use crate::files::{Files, integer, number_list};

pub(crate) const DEVICES: &str = "/sys/bus/event_source/devices";
pub(crate) const RAW_TYPE: u32 = 4;

const INTEL_FORMATS: &str = "event=config:0-7 umask=config:8-15,40-47 edge=config:18 pc=config:19 any=config:21 \
    inv=config:23 cmask=config:24-31 in_tx=config:32 in_tx_cp=config:33 eq=config:36 offcore_rsp=config1:0-63 \
    ldlat=config1:0-15 frontend=config1:0-23";
const AMD_FORMATS: &str =
    "event=config:0-7,32-35 umask=config:8-15 edge=config:18 inv=config:23 cmask=config:24-31";
const ARM_FORMATS: &str = "event=config:0-15 long=config1:0";

#[derive(Clone, Debug, Default)]
pub struct Pmu {
    pub name: String,
    /// `perf_event_attr.type`.
    pub kind: u32,
    /// Whether it counts what a CPU core does.
    pub is_core: bool,
    /// A core PMU's CPUs, if it is not on all of them. For any other, the CPUs that its events are opened on.
    pub cpus: Option<Vec<u32>>,
    pub(crate) cpu_id: CpuId,
    pub(crate) formats: BTreeMap<String, Format>,
    /// By lower-case name.
    pub(crate) aliases: BTreeMap<String, Alias>,
    pub(crate) max_precise: Option<u8>,
    /// The width of an Arm core's pipeline.
    pub(crate) slots: Option<u64>,
}

/// Where a term's bits go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    /// `config`, `config1` and so on.
    word: usize,
    mask: u64,
}

/// An event that the kernel has a name for.
#[derive(Clone, Debug)]
pub(crate) struct Alias {
    pub terms: String,
    pub scale: f64,
    pub unit: String,
}

impl Format {
    pub fn parse(text: &str) -> Option<Self> {
        let (word, bits) = text.trim().split_once(':')?;
        let word = ["config", "config1", "config2", "config3"].iter().position(|name| *name == word)?;
        let mask = number_list(bits)?.iter().try_fold(0, |mask, bit| Some(mask | 1u64.checked_shl(*bit)?))?;
        Some(Self { word, mask })
    }

    fn bits(self) -> impl Iterator<Item = (usize, u32)> {
        (0..64).filter(move |bit| self.mask >> bit & 1 == 1).enumerate()
    }

    pub fn largest(self) -> u64 {
        u64::MAX >> (64 - self.mask.count_ones())
    }

    pub fn put(self, value: u64, config: &mut [u64; 4]) {
        let spread = self.bits().fold(0, |spread, (from, to)| spread | (value >> from & 1) << to);
        config[self.word] = config[self.word] & !self.mask | spread;
    }

    fn get(self, config: &[u64; 4]) -> u64 {
        self.bits().fold(0, |value, (to, from)| value | (config[self.word] >> from & 1) << to)
    }
}

impl Pmu {
    pub(crate) fn is_core_folder(files: &dyn Files, name: &str) -> bool {
        name == "cpu" || files.read(&format!("{DEVICES}/{name}/cpus")).is_some()
    }

    pub(crate) fn read(files: &dyn Files, name: &str, cpu_id: &CpuId) -> Option<Self> {
        let read = |file: &str| files.read(&format!("{DEVICES}/{name}/{file}"));
        let list = |folder: &str| files.list(&format!("{DEVICES}/{name}/{folder}"));
        let format = |term: String| Some((term.clone(), Format::parse(&read(&format!("format/{term}"))?)?));
        let alias = |event: String| {
            let beside =
                |ending: &str| read(&format!("events/{event}{ending}")).map(|text| text.trim().to_owned());
            let scale = beside(".scale").and_then(|scale| scale.parse().ok()).unwrap_or(1.0);
            let alias = Alias { terms: beside("")?, scale, unit: beside(".unit").unwrap_or_default() };
            Some((event.to_lowercase(), alias))
        };
        let cpus =
            read("cpus").or_else(|| read("cpumask")).map(|list| number_list(&list).unwrap_or_default());
        // The cores of a big.LITTLE chip differ in their ids.
        let midr = cpus.as_ref().and_then(|cpus| cpus.first()).and_then(|cpu| {
            files.read(&format!("/sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"))
        });
        Some(Self {
            name: name.into(),
            kind: read("type")?.trim().parse().ok()?,
            is_core: Self::is_core_folder(files, name),
            cpus,
            cpu_id: midr.and_then(|midr| midr.trim().parse().ok()).unwrap_or_else(|| cpu_id.clone()),
            formats: list("format").into_iter().filter_map(format).collect(),
            aliases: list("events")
                .into_iter()
                .filter(|file| !file.contains('.'))
                .filter_map(alias)
                .collect(),
            max_precise: read("caps/max_precise").and_then(|level| level.trim().parse().ok()),
            slots: read("caps/slots").and_then(|slots| integer(&slots)).filter(|slots| *slots > 0),
        })
    }

    /// A core PMU as Linux shows it for this CPU's vendor, for when the real one is elsewhere.
    pub(crate) fn typical(name: &str, cpu_id: &CpuId) -> Self {
        let formats = match cpu_id.vendor() {
            Vendor::Intel => INTEL_FORMATS,
            Vendor::Amd | Vendor::Other => AMD_FORMATS,
            Vendor::Arm => ARM_FORMATS,
        };
        let format = |entry: &str| {
            let (term, bits) = entry.split_once('=')?;
            Some((term.to_owned(), Format::parse(bits)?))
        };
        Self {
            name: name.into(),
            kind: RAW_TYPE,
            is_core: true,
            cpu_id: cpu_id.clone(),
            formats: formats.split_whitespace().filter_map(format).collect(),
            ..Self::default()
        }
    }

    /// The value of a term in an encoded event. 0 if this PMU has no such term.
    pub(crate) fn term(&self, name: &str, config: &[u64; 4]) -> u64 {
        self.formats.get(name).map_or(0, |format| format.get(config))
    }

    /// Whether the kernel lists an event of this name. On Arm it lists exactly those that the core has.
    pub fn lists(&self, event: &str) -> bool {
        self.aliases.contains_key(&event.to_lowercase())
    }

    /// False where a hypervisor withholds Intel's PEBS.
    pub fn has_precise_events(&self) -> bool {
        self.max_precise != Some(0)
    }

    pub fn vendor(&self) -> Vendor {
        self.cpu_id.vendor()
    }

    /// The name without the number that tells the units of one kind apart.
    pub fn family(&self) -> &str {
        match self.name.rsplit_once('_') {
            Some((family, number)) if !self.is_core && number.parse::<u32>().is_ok() => family,
            _ => &self.name,
        }
    }

    /// As in perf, `imc` means every `uncore_imc_N`.
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        [&self.name, self.family()]
            .iter()
            .any(|device| *device == name || device.strip_prefix("uncore_") == Some(name))
    }
}
