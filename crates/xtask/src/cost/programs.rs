//! The programs whose cost is measured, and their inputs. whyslow is not to be tuned on them.

use std::fmt::Write;
use std::fs;

use whyslow_testkit::Workshop;

/// Raise it when an input changes, so that Cachegrind counts again.
pub const INPUTS_VERSION: u32 = 1;

/// Each takes two or three seconds.
pub const USUAL: [(&str, &str); 13] = [
    ("bzip2", "bzip2 -c text-24"),
    ("zstd", "zstd -q -c --single-thread -12 text-24"),
    ("lz4", "lz4 -q -c -9 text-24"),
    ("perl", "perl words.pl text-24 text-6"),
    ("ruby", "ruby anagrams.rb text-6"),
    ("lua", "lua5.4 routes.lua 20"),
    ("grep", "xargs -a folders grep -rcE ^[0-9]*7.(ta|ne)"),
    ("sed", "sed -u -E s/ta([a-z])/\\1/g text-2 text-2"),
    ("awk", "mawk -f columns.awk text-24 text-24 text-24 text-24"),
    ("sort", "sort --parallel=1 -S 200M -k2 text-24 text-24 text-24 text-24 text-24 text-24"),
    ("gcc", "gcc -O2 -S large.c"),
    ("make", "make -s -B -j2"),
    ("threads", "zstd -q -c -T2 -B2M -12 text-24 text-24"),
];
/// Each takes over 20 s.
pub const LONG: [(&str, &str); 2] = [
    ("long-lua", "lua5.4 routes.lua 190"),
    (
        "long-bzip2",
        "bzip2 -c text-24 text-24 text-24 text-24 text-24 text-24 text-24 text-24 text-24 text-24 text-24",
    ),
];
/// It takes about 40 ms.
pub const SHORT: &str = "bzip2 -c text-short";

const SCRIPTS: [(&str, &str); 4] = [
    ("words.pl", include_str!("scripts/words.pl")),
    ("anagrams.rb", include_str!("scripts/anagrams.rb")),
    ("routes.lua", include_str!("scripts/routes.lua")),
    ("columns.awk", include_str!("scripts/columns.awk")),
];
const SMALL_FILES: usize = 1000;
const FOLDER_VISITS: usize = 450;
const UNITS: usize = 16;
const FUNCTIONS_IN_A_UNIT: usize = 16;
const FUNCTIONS_IN_LARGE_UNIT: usize = 150;

/// The same numbers on every machine and in every version.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    fn letter(&mut self, letters: &str) -> char {
        let common = 1 + self.below(letters.len());
        letters.as_bytes()[self.below(common)].into()
    }

    /// Lines of a number and some words, of which a few are common and most are rare.
    fn text(&mut self, bytes: usize) -> String {
        let mut word = |_| {
            let syllables = 1 + self.below(4);
            (0..syllables).flat_map(|_| [self.letter("tnsrhldcmfpgwbvk"), self.letter("eaoiuy")]).collect()
        };
        let (words, mut text): (Vec<String>, _) = ((0..1 << 16).map(&mut word).collect(), String::new());
        while text.len() < bytes {
            text += &self.below(100_000).to_string();
            for _ in 0..3 + self.below(10) {
                let common = 2 << self.below(16);
                text.extend([" ", &words[self.below(common)]]);
            }
            text.push('\n');
        }
        text
    }

    fn c_source(&mut self, functions: usize) -> String {
        let mut source = String::from("#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n");
        for function in 0..functions {
            let _ = writeln!(source, "long f{function}(long *v, long n, char *s) {{ long a = n, b = 1;");
            for _ in 0..8 {
                let (x, y, callee) = (2 + self.below(60), 1 + self.below(9), self.below(function + 1));
                source += &match self.below(5) {
                    0 => format!(
                        "for (long i = {y}; i < n; i++) {{ a += v[i] * {x}; v[i - {y}] ^= a >> 3; }}\n"
                    ),
                    1 => format!("if (a % {x} > b) b += f{callee}(v + {y}, n / 2, s); else a -= v[{x}];\n"),
                    2 => format!(
                        "switch (v[{y}] & 3) {{ case 0: a *= {x}; case 1: b ^= a; break; case 2: b = v[a]; }}\n"
                    ),
                    3 => format!("while (*s && b < {x}) b += *s++ == {x} ? strlen(s) : {y};\n"),
                    _ => format!("if (b > v[{x}]) a += snprintf(s, {x}, \"%ld\", a / {y});\n"),
                };
            }
            source += "return a + b; }\n";
        }
        source
    }
}

pub fn write_inputs(workshop: &Workshop) {
    let write = |name: &str, text: &str| fs::write(workshop.path(name), text).expect("a writable folder");
    let mut dice = Dice(1);
    let text = dice.text(24 << 20);
    [2, 6, 12, 24].into_iter().for_each(|mib| write(&format!("text-{mib}"), &text[..mib << 20]));
    write("text-short", &text[..480 << 10]);
    fs::create_dir(workshop.path("tree")).expect("a writable folder");
    (0..SMALL_FILES).for_each(|file| write(&format!("tree/{file}"), &text[file << 10..][..1 << 10]));
    write("folders", &"tree\n".repeat(FOLDER_VISITS));
    write("large.c", &dice.c_source(FUNCTIONS_IN_LARGE_UNIT));
    (0..UNITS).for_each(|unit| write(&format!("unit{unit}.c"), &dice.c_source(FUNCTIONS_IN_A_UNIT)));
    let objects = String::from_iter((0..UNITS).map(|unit| format!(" unit{unit}.o")));
    write("Makefile", &format!("CC = gcc\nCFLAGS = -O2\nall:{objects}\n"));
    SCRIPTS.into_iter().for_each(|(name, script)| write(name, script));
    // Or the disk is written to during the first timings.
    workshop.shell("sync -f .");
}
