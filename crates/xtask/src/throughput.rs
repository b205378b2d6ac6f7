//! The core model against BHive's measured basic blocks, beside llvm-mca.

use std::fs;
use std::path::PathBuf;

use whyslow_model::Model;
use whyslow_model::core::{Core, Table};
use whyslow_testkit::Workshop;

use crate::scoreboard::{Scoreboard, at_most, median};

/// Each is a block's code and the cycles of one pass.
fn blocks(file: &str, half: usize) -> Vec<(Vec<u8>, f64)> {
    let folder =
        std::env::var_os("WHYSLOW_TEST_DATA").map_or(crate::root().join("../shared/data"), PathBuf::from);
    let text = fs::read_to_string(folder.join("throughput").join(file))
        .expect("BHive's blocks; set WHYSLOW_TEST_DATA");
    let row = |line: &str| {
        let (hex, cycles) = line.split_once(',')?;
        let code = (0..hex.len() / 2)
            .map(|index| u8::from_str_radix(&hex[2 * index..][..2], 16).ok())
            .collect::<Option<Vec<_>>>()?;
        Some((code, cycles.parse::<f64>().ok()? / 100.0))
            .filter(|(code, cycles)| !code.is_empty() && *cycles > 0.0)
    };
    text.lines().skip(half).step_by(2).filter_map(row).collect()
}

fn llvm_mca(workshop: &Workshop, cpu: &str, blocks: &[(Vec<u8>, f64)]) -> Vec<f64> {
    // A `ud2` between the blocks marks where each ends.
    let bytes = blocks.iter().flat_map(|(code, _)| code.iter().chain(&[0x0f, 0x0b]));
    fs::write(workshop.path("bytes"), bytes.map(|byte| format!("{byte:#x}\n")).collect::<String>())
        .expect("a writable folder");
    let text = workshop.shell("llvm-mc --disassemble -triple=x86_64 bytes");
    let regions = text
        .split("\tud2\n")
        .take(blocks.len())
        .map(|block| format!("# LLVM-MCA-BEGIN\n{block}# LLVM-MCA-END\n"));
    fs::write(workshop.path("blocks.s"), regions.collect::<String>()).expect("a writable folder");
    let report = workshop
        .shell(&format!("llvm-mca -mcpu={cpu} -iterations=100 -all-views=false -summary-view blocks.s"));
    let cycles =
        report.lines().filter_map(|line| line.strip_prefix("Total Cycles:")?.trim().parse::<f64>().ok());
    let cycles: Vec<_> = cycles.map(|total| total / 100.0).collect();
    assert_eq!(cycles.len(), blocks.len(), "llvm-mca left blocks out");
    cycles
}

/// `half` is 0 for the rows to tune on, and 1 for those to report.
pub fn run(workshop: &Workshop, half: usize, board: &mut Scoreboard) {
    for (name, file) in [("skylake", "skl_sample.csv"), ("haswell", "hsw_sample.csv")] {
        let core = Table::built_in(name).and_then(|table| Core::new(&table)).expect("a built-in table");
        let blocks = blocks(file, half);
        let modelled: Vec<_> =
            blocks.iter().map(|(code, _)| Model::new(core.clone()).repeated_cycles(code)).collect();
        let errors = |predicted: &[f64]| {
            let all: Vec<_> = predicted
                .iter()
                .zip(&blocks)
                .map(|(cycles, (_, truth))| 100.0 * (cycles / truth - 1.0).abs())
                .collect();
            [all.iter().sum::<f64>() / all.len() as f64, median(&all)]
        };
        let ([mean, median], [their_mean, their_median]) =
            (errors(&modelled), errors(&llvm_mca(workshop, name, &blocks)));
        println!(
            "{name}, {} blocks: median error {median:.1}%; llvm-mca's mean {their_mean:.1}% and median {their_median:.1}%",
            blocks.len()
        );
        board.check("mean error, %", &[mean], at_most(6.0));
    }
}
