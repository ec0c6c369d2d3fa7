//! The reader refuses or accepts any bytes without a panic, and accepts only what the writer would have written.

#![no_main]

use osc::internal::checkpoint::{Part, read};

fn check(manifest: &[u8], part: &[u8]) {
    if let Ok(accepted) = read(manifest, &[]) {
        assert_eq!(accepted.to_bytes(), manifest);
    }
    if let Ok(accepted) = read(manifest, &[part]) {
        let (mut written, first) = (Vec::new(), accepted.parts[0]);
        assert_eq!(Part::write(&mut written, first.id, 0, &part[..first.bytes as usize]).unwrap(), first);
        assert_eq!(written, part);
    }
}

/// Corrects the checksum that ends a record, which the fuzzer cannot guess.
fn reseal(record: &mut [u8]) {
    if let Some((fields, checksum)) = record.split_last_chunk_mut() {
        *checksum = crc32fast::hash(fields).to_le_bytes();
    }
}

// The input is a byte that gives the manifest's length, the manifest, and the first part.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    const HEADER: usize = 52;
    const TRAILER: usize = 44;
    let Some((manifest, part)) = input.split_first().and_then(|(&len, rest)| rest.split_at_checked(len.into())) else {
        return;
    };
    check(manifest, part);
    let (mut manifest, mut part) = (manifest.to_vec(), part.to_vec());
    manifest.split_at_mut_checked(HEADER).into_iter().flat_map(<[_; 2]>::from).for_each(reseal);
    part.rchunks_mut(TRAILER).take(1).for_each(reseal);
    check(&manifest, &part);
});
