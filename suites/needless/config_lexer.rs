// Splits generated configuration files into tokens that carry their line numbers.
// Build: rustc -O -g --edition 2021 config_lexer.rs -o config_lexer
use std::fmt::Write;

const FILES: u32 = 4;
const SETTINGS: u32 = 4700;

struct Token<'a> {
    text: &'a str,
    line: usize,
}

fn line_of(source: &str, offset: usize) -> usize {
    source[..offset].bytes().filter(|&b| b == b'\n').count() + 1
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn tokenize(source: &str) -> Vec<Token<'_>> {
    let bytes = source.as_bytes();
    let mut tokens = Vec::new();
    let mut at = 0;
    while at < bytes.len() {
        let start = at;
        at += 1;
        if bytes[start].is_ascii_whitespace() {
            continue;
        }
        while is_word(bytes[start]) && at < bytes.len() && is_word(bytes[at]) {
            at += 1;
        }
        let line = line_of(source, start);
        tokens.push(Token { text: &source[start..at], line });
    }
    tokens
}

fn generate(file: u32) -> String {
    let mut source = String::new();
    for n in 0..SETTINGS {
        let value = (n + file).wrapping_mul(2_654_435_761) >> 16;
        writeln!(source, "pool_{}.limit_{n} = {value};", n / 16).unwrap();
    }
    source
}

fn main() {
    let mut sum = 0usize;
    for file in 0..FILES {
        for token in tokenize(&generate(file)) {
            sum = sum.wrapping_mul(31).wrapping_add(token.line ^ token.text.len());
        }
    }
    println!("{sum:016x}");
}
