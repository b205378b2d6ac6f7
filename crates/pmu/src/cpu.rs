//! Which processor this is, spelled as perf spells it.

use std::fmt;
use std::str::FromStr;

use crate::files::integer;

/// The bits of an Arm MIDR that hold the variant and the revision.
const ARM_REVISION: u64 = 0x00f0_000f;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Intel,
    Amd,
    Arm,
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CpuId {
    X86 {
        vendor: String,
        family: u32,
        model: u32,
        stepping: u32,
    },
    Arm {
        midr: u64,
    },
    #[default]
    Unknown,
}

impl CpuId {
    pub fn vendor(&self) -> Vendor {
        match self {
            Self::X86 { vendor, .. } if vendor == "GenuineIntel" => Vendor::Intel,
            Self::X86 { vendor, .. } if vendor == "AuthenticAMD" || vendor == "HygonGenuine" => Vendor::Amd,
            Self::Arm { .. } => Vendor::Arm,
            _ => Vendor::Other,
        }
    }

    pub(crate) fn from_cpuinfo(text: &str) -> Option<Self> {
        let field = |key: &str| {
            let mut fields = text.lines().filter_map(|line| line.split_once(':'));
            fields.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
        };
        let number = |key: &str| field(key).and_then(integer);
        let Some(vendor) = field("vendor_id") else {
            let part = number("CPU implementer")? << 24 | 0xf << 16 | number("CPU part")? << 4;
            return Some(Self::Arm { midr: part | number("CPU variant")? << 20 | number("CPU revision")? });
        };
        Some(Self::X86 {
            vendor: vendor.into(),
            family: number("cpu family")? as u32,
            model: number("model")? as u32,
            stepping: number("stepping").unwrap_or(0) as u32,
        })
    }

    /// Whether a mapfile's pattern covers this CPU: a MIDR of any revision, or a regular expression.
    pub fn matches(&self, pattern: &str) -> bool {
        match self {
            Self::Arm { midr } => integer(pattern).is_some_and(|other| (other ^ midr) & !ARM_REVISION == 0),
            Self::X86 { vendor, .. } => {
                let id = self.to_string();
                let without_stepping = id.rsplit_once('-').map_or("", |(start, _)| start);
                pattern.starts_with(vendor)
                    && regex_lite::Regex::new(&format!("^(?:{pattern})$"))
                        .is_ok_and(|regex| regex.is_match(&id) || regex.is_match(without_stepping))
            }
            Self::Unknown => false,
        }
    }

    /// As `matches`, but an Arm core must be of that revision or a later one.
    pub(crate) fn is_at_least(&self, pattern: &str) -> bool {
        match (self, integer(pattern)) {
            (Self::Arm { midr }, Some(other)) => self.matches(pattern) && *midr >= other,
            _ => self.matches(pattern),
        }
    }
}

impl FromStr for CpuId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            if text.starts_with("0x") {
                return integer(text).map(|midr| Self::Arm { midr });
            }
            let parts: Vec<_> = text.trim().split('-').collect();
            let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
            let [vendor, family, model, rest @ ..] = &parts[..] else { return None };
            let known =
                ["GenuineIntel", "AuthenticAMD"].into_iter().find(|name| name.eq_ignore_ascii_case(vendor));
            Some(Self::X86 {
                vendor: known.unwrap_or(vendor).into(),
                family: family.parse().ok()?,
                model: hex(model)?,
                stepping: rest.first().map_or(Some(0), |digits| hex(digits)).filter(|_| rest.len() < 2)?,
            })
        };
        parse().ok_or_else(|| {
            "write it as perf does: AuthenticAMD-25-61-2 (decimal family; hexadecimal model and stepping), \
             or an Arm MIDR such as 0x410fd0c0"
                .into()
        })
    }
}

impl fmt::Display for CpuId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::X86 { vendor, family, model, stepping } => {
                write!(out, "{vendor}-{family}-{model:X}-{stepping:X}")
            }
            Self::Arm { midr } => write!(out, "{midr:#018x}"),
            Self::Unknown => out.write_str("an unknown CPU"),
        }
    }
}

#[test]
fn patterns_match_whole_ids() {
    let check = |id: &str, pattern| id.parse::<CpuId>().unwrap().matches(pattern);
    let zen3 = "AuthenticAMD-25-([245][[:xdigit:]]|[[:xdigit:]])";
    assert!(check("AuthenticAMD-25-1-1", zen3) && !check("AuthenticAMD-25-61-2", zen3));
    assert!(check("GenuineIntel-6-55-4", "GenuineIntel-6-55-[0-4]"));
    assert!(!check("GenuineIntel-6-55-7", "GenuineIntel-6-55-[0-4]"));
    assert!(check("0x414fd0c1", "0x00000000410fd0c0") && !check("0x410fd490", "0x410fd0c0"));
    assert!(
        ["", "zen4", "AuthenticAMD-25", "AuthenticAMD-x-1", "0xg"]
            .iter()
            .all(|id| id.parse::<CpuId>().is_err())
    );
}
