//! Splits a trace into its keys, and refuses one that is not in the format it was said to be in.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_LINE_BYTES: usize = 8 * 1024;

/// How much of the input is looked at to tell what it is.
const HEAD_BYTES: u64 = 512;

/// How a compressed file starts, and the command that unpacks it.
const COMPRESSED: [(&[u8], &str); 6] = [
    (b"\xfd7zXZ\0", "xz -dc"),
    (b"\x1f\x8b\x08", "gzip -dc"),
    (b"\x28\xb5\x2f\xfd", "zstd -dc"),
    (b"\x04\x22\x4d\x18", "lz4 -dc"),
    (b"BZh91AY&SY", "bzip2 -dc"),
    (b"PK\x03\x04", "unzip -p"),
];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// One key a line; blank lines and the spaces around a key are ignored
    Lines,
    /// One big-endian 32-bit key after another, with no header
    Be32,
}

impl Format {
    pub fn for_each_key(self, mut input: impl Read, visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        if let Some((_, unpack)) = COMPRESSED.iter().find(|(magic, _)| head.starts_with(magic)) {
            bail!("the trace is compressed: use `{unpack} FILE | cofferdam replay -`");
        }
        let input = head.as_slice().chain(input);
        match self {
            Self::Lines => lines(input, visit),
            Self::Be32 if is_text(&head) => bail!("the trace is text: use `--format lines`"),
            Self::Be32 => be32(input, visit),
        }
    }
}

fn is_text(head: &[u8]) -> bool {
    let printable = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    head.contains(&b'\n') && head.iter().all(printable)
}

fn lines(input: impl Read, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input);
    let mut text = BufReader::new(text);
    let mut line = Vec::new();
    for number in 1_u64.. {
        line.clear();
        let mut bounded = text.by_ref().take(MAX_LINE_BYTES as u64 + 1);
        if bounded.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let key = line.trim_ascii();
        match key.iter().find(|&&byte| byte < b' ' && byte != b'\t') {
            Some(b'\r') => bail!("line {number} ends with a lone CR: use LF or CRLF"),
            Some(byte) => bail!(
                "line {number} is not text (it has the byte {byte:#04x}): \
                 for binary keys, use `--format be32`"
            ),
            None if line.len() > MAX_LINE_BYTES => {
                bail!("line {number} is longer than {MAX_LINE_BYTES} bytes: put one key on a line")
            }
            None if key.is_empty() => {}
            None => visit(key)?,
        }
    }
    Ok(())
}

fn be32(input: impl Read, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut input = BufReader::new(input);
    let mut key = Vec::new();
    for number in 1_u64.. {
        key.clear();
        let length = input.by_ref().take(4).read_to_end(&mut key)?;
        if length == 0 {
            break;
        }
        ensure!(
            length == 4,
            "the trace is cut off: key {number} has only {length} of its 4 bytes"
        );
        visit(&key)?;
    }
    Ok(())
}
